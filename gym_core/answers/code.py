"""The code in a reply, fenced or not."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from gym_core.answers.markup import extract_tag
from gym_core.reasoning import without_reasoning

_ALIASES = (
    ("python", "py", "python3", "py3"),
    ("sql", "sqlite", "sqlite3", "mysql", "postgres", "postgresql", "psql", "tsql"),
    ("json", "jsonc", "json5"),
    ("yaml", "yml"),
    ("javascript", "js"),
    ("typescript", "ts"),
    ("cpp", "c++", "cc", "cxx"),
    ("bash", "sh", "shell"),
)
_SIGNS = {
    "python": re.compile(
        r"^[ \t]*+(?:(?:async )?def \w++ ?\(|class \w++ ?[(:]|import [\w.]++(?: as |[,;]| *+(?:#|$))"
        r"|from [\w.]++ import |@\w|(?:for|while|if|with|try)\b[^\n]{0,200}:[ \t]*+(?:$|\w++[ (=])"
        r"|(?:return|raise|assert|yield)\b|pass$|[A-Za-z_][\w.]*+\("
        r"|[A-Za-z_][\w.\[\]]*+(?>(?:, ?\w++)*) ?[-+*/|:]?= ?\S)",
        re.MULTILINE,
    ),
    "sql": re.compile(
        r"^[ \t(]*+(?:select\b|with\s++(?:recursive\s++)?\S++\s*+(?:as\b|\()|values ?\(|insert\s++(?:into|or)\b"
        r"|update\s++\S++\s++set\b|delete\s++from\b|(?:create|drop|alter)\s++(?:table|view|index|temp|unique)|pragma\b)",
        re.MULTILINE | re.IGNORECASE,
    ),
    "json": re.compile(r'^[ \t]*+[\[{]|\A\s*+(?:"[^\n]*"|-?\d[\d.eE+-]*+|true|false|null)\s*+\Z', re.MULTILINE),
}
"""A line that marks text as code, for the languages that can be told from prose."""

_OPENING = re.compile(r"(?<![`~])(?P<fence>`{3,}+|^~{3,}+) ?\{?\.?(?P<label>[\w+#-]*+)(?P<rest>[^`]*+)(?P<shut>```)?")
_SENTENCE = re.compile(r"[*_]{0,2}[A-Z][a-z']*+(?:[,!.]? (?!(?:in|is|if|and|or|for) [\w.]+[(\[])[`A-Za-z]|[*:!.]+$)")
_DEFINITION = re.compile(r"^(?:(?:async )?def|class) (\w+)", re.MULTILINE)
_FIRST_LINE = re.compile(r"(?:def|class|import|from|(?i:select|with)) ")
"""Code on the line of its fence, where a title or a file's name is more usual."""
_TEST_CLASS = re.compile(r"^class (\w++)\((?:unittest\.)?TestCase\)", re.MULTILINE)
_CALL = re.compile(r"\b(\w++)\(")


@dataclass
class _Block:
    label: str
    fence: str = "```"
    indent: int = 0
    closed: bool = False
    lines: list[str] = field(default_factory=list)

    @property
    def code(self) -> str:
        return _trim("\n".join(line[min(self.indent, _indent(line)) :] for line in self.lines))


def extract_code(text: str, language: str = "python") -> str | None:
    """Return the code that a reply offers as its solution, or None if it has none.

    That is the last fenced block in `language`. A block without a label counts if it looks like the language, or if
    there is no other. Python that only tries out an earlier block is passed over. A fence may be left open, or be
    closed without having been opened. With no fence, the reply is the code, less the prose around Python, SQL or JSON.
    The first line keeps its indentation, so that a function's body can follow its signature.
    """
    names = next((names for names in _ALIASES if language.lower() in names), (language.lower(),))
    sign = _SIGNS.get(names[0])
    lead, *blocks = _blocks(_unquoted(without_reasoning(text).replace("\r\n", "\n")), names)
    codes = [
        code
        for block in blocks
        if (code := block.code) and (block.label in names or (not block.label and sign and sign.search(code)))
    ]
    # A first fence with neither label nor partner closes a block that the prompt opened.
    stray = not blocks or not (blocks[0].label or blocks[0].closed)
    if (
        stray
        and (sign or not any(block.code for block in blocks))
        and (code := _unfenced(_unwrapped(lead.code, sign), sign))
    ):
        codes.insert(0, code)
    codes = codes or [code for block in blocks if not block.label and (code := block.code)]
    if names[0] == "python":
        codes = list(_without_demonstrations(codes))
    return codes[-1] if codes else None


def _unquoted(text: str) -> str:
    """Return a text without Markdown's `>` marks, if its first fence is inside a quotation."""
    fence = text.find("```")
    quoted = fence > 0 and text[text.rfind("\n", 0, fence) + 1 : fence] == "> "
    return re.sub(r"(?m)^> ?", "", text) if quoted else text


def _blocks(text: str, names: tuple[str, ...]) -> list[_Block]:
    """Return the text before the first fence, and then each fenced block."""
    blocks = [_Block("")]
    current: _Block | None = None
    lines = text.split("\n")
    quoted = _quoted_lines(lines) if names[0] == "python" else set()
    for number, line in enumerate(lines):
        bare = line.strip()
        # A fence that is shorter, indented much further or inside a string is part of the code.
        if current and number in quoted:
            current.lines.append(line)
        elif current and not (bare.startswith(current.fence) and _indent(line) < current.indent + 4):
            before = line.rstrip().removesuffix(current.fence)
            if bare.endswith(current.fence) and before.strip("`~ \t") and "```" not in before and "#" not in before:
                current.lines.append(before)
                current.closed, current = True, None
            else:
                current.lines.append(line)
        elif current and not bare.lstrip(current.fence[0])[:1].isalpha():
            current.closed, current = True, None
        elif block := _opened(line, names):
            blocks.append(block)
            current = None if block.closed else block
        elif current:
            current.closed, current = True, None
        elif len(blocks) == 1:
            blocks[0].lines.append(line)
    return blocks


def _quoted_lines(lines: list[str]) -> set[int]:
    """Return the numbers of the lines inside a triple-quoted string that holds whole fenced blocks.

    Where the first fence after the quotes has no label, it more likely ends a block that has a stray quote.
    """
    quoted: set[int] = set()
    quotes = [number for number, line in enumerate(lines) if line.count('"""') % 2]
    for start, end in zip(quotes[::2], quotes[1::2], strict=False):
        fences = [line.strip("` ") for line in lines[start + 1 : end] if line.lstrip().startswith("```")]
        if fences and fences[0] and len(fences) % 2 == 0 and not fences[-1]:
            quoted.update(range(start + 1, end))
    return quoted


def _opened(line: str, names: tuple[str, ...]) -> _Block | None:
    """Return the block that a line opens, if any. It may follow prose, and may end on the same line."""
    found = _OPENING.search(line.strip())
    if not found:
        return None
    label, rest = found["label"].lower(), found["rest"].strip()
    if found["shut"]:
        if found.start() and label not in names:  # Inline code in a sentence.
            return _Block("inline", closed=True)
        code = rest if label in names else found[0].strip("` ")
        return _Block(label if label in names else "", closed=True, lines=[code])
    if found.start() and (rest or not (label or line.rstrip("` ").endswith((":", ".")))):
        return None
    first = [rest] if label in names and _FIRST_LINE.match(rest) else []
    return _Block(label, found["fence"], 0 if found.start() else _indent(line), lines=first)


def _unwrapped(text: str, sign: re.Pattern[str] | None) -> str:
    """Return the code that tags, a label or single backticks mark off in a reply without a fence."""
    if sign is None:
        return text
    text = re.sub(r"(?m)^\[(/?)PYTHON\]$", r"<\1python>", text)
    outside = sign.search(text)
    for tag in ("answer", "code", "sql", "python"):
        opening = re.search(f"<{tag}>", text, re.IGNORECASE)
        # After a line of code, a tag is likelier part of a string.
        if opening and not (outside and outside.start() < opening.start()) and (code := extract_tag(text, tag)):
            return code if sign.search(code) else text
    if sign is not _SIGNS["sql"] or outside:
        return text
    inline = [span for span in text.split("`")[1::2] if sign.match(span) and " " in span]
    return inline[-1] if inline else re.sub(r"(?im)^(?:sql|query|sql query|answer): ", "", text)


def _unfenced(text: str, sign: re.Pattern[str] | None) -> str:
    """Return code that has no fence, without the sentences before and after it."""
    if sign is None:
        return text
    text = text.removesuffix("```")
    if not (first := sign.search(text)):
        return ""
    before, lines = text[: first.start()].split("\n")[:-1], text[first.start() :].split("\n")
    start = max((place + 1 for place, line in enumerate(before) if _SENTENCE.match(line)), default=0)
    quoted = False
    for place, line in enumerate(lines):
        if place and not quoted and not lines[place - 1].strip() and _SENTENCE.match(line) and not sign.match(line):
            del lines[place:]
            break
        quoted ^= (line.count('"""') + line.count("'''")) % 2 == 1
    return _trim("\n".join(before[start:] + lines))


def _without_demonstrations(codes: list[str]) -> Iterator[str]:
    """Leave out the blocks that only try out, test or quote an earlier one, or show its result."""
    known: set[str] = set()
    kept: set[str] = set()
    for code in codes:
        defined = set(_DEFINITION.findall(code)) - set(_TEST_CLASS.findall(code))
        lines = {line.strip() for line in code.split("\n")}
        if known and not defined and (lines <= kept or not _SIGNS["python"].search(code)):
            continue
        own = {name for name in defined if name in known or not name.lower().startswith(("test", "main"))}
        if own or known.isdisjoint(_CALL.findall(code)):
            known |= defined
            kept = lines
            yield code


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _trim(code: str) -> str:
    """Drop the blank lines at both ends."""
    return code[code.rfind("\n", 0, len(code) - len(code.lstrip())) + 1 :].rstrip()
