"""Reading text that is not Unicode."""

import re

_UTF_8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\x89][\x80-\xbf]")
_LETTER = "\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u00ff"
_ANOTHER_ALPHABET = re.compile(
    rf"[{_LETTER}]{{4}}|[^\x00-\x7f\xa0\u2013-\u2026]{{5}}"  # Greek, Cyrillic, Hebrew, Arabic and East Asian words.
    rf"|[a-z{_LETTER}][\xb3\xb9\xbe\xbf\u0178\u017d][a-z{_LETTER}]{{2}}|[a-z]{{2}}[\u0178\u017d]"  # Polish, Mac Roman.
)


def from_windows_1252(data: bytes) -> str:
    """Decode what Excel and PowerShell save in Western countries. Raises `UnicodeError` if it is another encoding.

    Nearly any bytes are valid Windows-1252, so text is refused if it has sequences that no Western language has.
    """
    text = data.decode("cp1252")
    if _UTF_8.search(data) or _ANOTHER_ALPHABET.search(text):
        raise UnicodeError("The text is not Windows-1252.")
    return text
