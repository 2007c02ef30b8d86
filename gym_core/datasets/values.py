"""Values that were changed on their way into a task file: LaTeX in JSON, numbers and lists in tables."""

import ast
import re
import warnings
from collections.abc import Iterable
from typing import Any, Literal

from gym_core import jsonio

_ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}
_COMMAND = re.compile(
    r"""
    (?: \a (?: lpha | pprox | ngle | rc(?:sin|cos|tan) | st )
      | \x08 (?: oxed | eta | egin | inom | ar | [fm] | mod | ig+[lr]? | igc[au]p | oldsymbol | ullet | ot | ackslash )
      | \f (?: rac | orall | box | lat )
      | \n (?: abla | otin | [lg]?eq (?! \w* \s* [=(.:,\[] ) )
      | \r (?: ight (?:arrow)? | ho | angle | floor | ceil | vert )
      | \t (?: imes | heta | frac (?=[{\d]) | riangle | ilde | herefore | ext (?:bf|it|rm|tt)? (?=\s?\{)
             | an (?=[({^\\]) )
      | \v (?: ec | ar(?:phi|epsilon|theta|nothing) | dots | ee )
    ) (?! [A-Za-z] )
    """,
    re.VERBOSE,
)
_SHORT_COMMAND = re.compile(r"(?:\n(?:eq?|eg|u|ot|i|mid)|\t(?:o|op|anh?|au))(?![A-Za-z.])")
"""Commands that are also a line break or a tab before a word, and so count only inside a formula."""
_AFTER_A_LINE_BREAK = re.compile(r"\n[aeuoimlg]")
_SPACED_COMMAND = re.compile(r"(?:^\nu|(?<![^ ])(?:\ne|\t(?:o|an|au)))(?![A-Za-z.])")
"""The same, in a text of one line that is a formula without dollar signs."""
_FORMULA = re.compile(r"(?<![\w$])\$[^$ ][^$]{0,300}+(?<!\s)\$(?![\w$])|\\\([^$]{1,300}?\\\)")

_MISSING = re.compile(r"(?i:#?n/a|n\.a\.|<na>|tbd|todo|#(?:div/0|ref|value|num|null)!|#name\?)")
_MISSING_IN_A_TABLE = re.compile(r"NULL|null|NA|NaN|nan|\\N|[-\u2013\u2014?]+")
_FINAL_LINE = re.compile(r"(?:^|\s)#### *(\S[^\n]{0,99})\Z")

_QUOTED = re.compile(r"""'(?>(?:[^'\\]|\\.)*)'|"(?>(?:[^"\\]|\\.)*)\"""")
_NUMPY_ARRAY = re.compile(rf"\[(?>(?:(?:{_QUOTED.pattern})\s*+)+)\]|\[\s*+(?>(?:-?\d[\d.]*+\s*+)+)\]")

_WITH_COMMA = re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+),\d+|[-+]?[1-9]\d{0,2}(?:\.\d{3}){1,2}")
_WITH_POINT = re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)\.\d+|[-+]?[1-9]\d{0,2}(?:,\d{3})+")
_ONLY_A_NUMBER = re.compile(r"[-+]?(?:0,\d+|\d+,0\d?|[\d.]+\.\d{3},\d+|\d+\.\d{3}\.\d{3})")
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:(?:[\xa0\u202f\u2009'\u2019]\d{3})+(?:[.,]\d+)?|(?: \d{3})+,\d+|(?: \d{3})* 0\d\d)"
)
"""Matches a number with spaces or apostrophes between thousands. `12 100`, with a plain space, may be a list."""
_ACCOUNTANTS_MINUS = re.compile(r"\((\d{1,3}(?:,?\d{3})*\.\d+)\)|(\d[\d.,]{2,})-")
_FORMULA_OR_LIST = re.compile(r"\\[a-z]|\d,-\d|\d,\d{1,2},\d")
Mark = Literal["comma", "point", "list"]


def may_have_lost_backslash(text: str) -> bool:
    """Return False, quickly, for most of the texts that `with_backslashes` would leave alone."""
    if "\n" in text and _AFTER_A_LINE_BREAK.search(text):
        return True
    return "\t" in text or "\r" in text or "\f" in text or "\b" in text or "\a" in text or "\v" in text


def with_backslashes(value: Any) -> Any:
    """Restore the LaTeX commands that JSON or Python read as control characters, such as a form feed and `rac`."""
    if isinstance(value, list):
        return [with_backslashes(one) for one in value]
    if isinstance(value, dict):
        return {key: with_backslashes(one) for key, one in value.items()}
    if not isinstance(value, str) or not may_have_lost_backslash(value):
        return value
    text = _COMMAND.sub(_spelt_out, value)
    if _SHORT_COMMAND.search(text):
        text = _FORMULA.sub(lambda formula: _SHORT_COMMAND.sub(_spelt_out, formula[0]), text)
        if (spelt := _SPACED_COMMAND.sub(_spelt_out, text)).isprintable():
            return spelt
    return text


def _spelt_out(command: re.Match[str]) -> str:
    return f"\\{_ESCAPES[command[0][0]]}{command[0][1:]}"


def is_missing(text: str, in_table: bool) -> bool:
    """Return True for what stands for no value. JSON has a null, so there a text such as "null" is meant."""
    return bool(_MISSING.fullmatch(text.strip()) or (in_table and _MISSING_IN_A_TABLE.fullmatch(text)))


def may_be_no_final_answer(text: str) -> bool:
    """Return True if a reference in JSON is missing, or may be a worked solution."""
    return "####" in text or "\\boxed" in text or is_missing(text, in_table=False)


def final_answer(solution: str) -> str | None:
    """Return the answer with which a worked solution ends, after `####` or in a box."""
    if line := _FINAL_LINE.search(solution.strip()):
        return line[1]
    if "\\boxed" not in solution:
        return None
    from gym_core.answers import extract_boxed

    return extract_boxed(solution)


def parsed(value: Any) -> Any:
    """Return the list or object in a text, as JSON, Python or NumPy writes it. Any other value stays as it is."""
    if not (isinstance(value, str) and value.startswith(("[", "{"))):
        return value
    text = value
    if _NUMPY_ARRAY.fullmatch(text):  # It has no commas, so Python would join its texts into one.
        text = f"[{', '.join(_QUOTED.findall(text) or text[1:-1].split())}]"
    try:
        return jsonio.loads(text)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of an unknown escape, and keeps its backslash.
            found = ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return value
    return found if isinstance(found, list | dict) else value


def decimal_mark(cells: Iterable[str], separator: str) -> Mark | None:
    """Return the decimal mark that a column's cells prove, or "list" if its commas separate items."""
    marks: set[Mark] = set()
    for cell in cells:
        has_comma, has_point = _WITH_COMMA.fullmatch(cell), _WITH_POINT.fullmatch(cell)
        if _FORMULA_OR_LIST.search(cell):
            marks.add("list")
        elif _GROUPED.fullmatch(cell) and "," in cell:
            marks.add("comma")
        elif has_point and not has_comma:
            marks.add("point")
        elif has_comma and not has_point and (separator == ";" or _ONLY_A_NUMBER.fullmatch(cell)):
            marks.add("comma")
    if "list" in marks and separator != ";":
        return "list"
    if "point" in marks:
        return "point"
    if "list" in marks:
        return "list"
    return "comma" if marks else None


def plain_number(cell: str) -> str:
    """Return a number such as `12 000` as `12000`, and any other cell as it is.

    Raises `ValueError` for `(4.50)` or `450-`, which are how accountants write negative numbers.
    """
    if found := _ACCOUNTANTS_MINUS.fullmatch(cell):
        number = found[1] or found[2]
        raise ValueError(f"'{cell}' may be a negative number. Write -{number} or {number}")
    return re.sub(r"[^-+.\d]", "", cell.replace(",", ".")) if _GROUPED.fullmatch(cell) else cell


def may_have_decimal_comma(cell: str) -> bool:
    """Return True for a number such as `4,5` or `12.000`, as much of Europe writes them."""
    return bool(_WITH_COMMA.fullmatch(cell))


def with_decimal_point(cell: str, mark: Mark | None, separator: str) -> str:
    """Return a number such as `1.234,5` as `1234.5`. Raises `ValueError` if the cell could be two values."""
    number = cell.replace(".", "").replace(",", ".")
    if mark == "comma" or (mark != "list" and _ONLY_A_NUMBER.fullmatch(cell)):
        return number
    if not _WITH_POINT.fullmatch(cell):
        if mark == "list" and separator != ";":
            return cell
        raise ValueError(
            f"'{cell}' may have a decimal comma. Write {number} for a number, or {cell.replace(',', ', ')} for a list"
        )
    is_round = "." in cell and cell.endswith("00")
    if mark or not (separator == ";" or is_round):
        return cell
    # A fourth decimal cannot be taken for a group of thousands.
    first, second = (f"{number}0", cell.replace(",", "")) if "," in cell else (number, f"{cell}0")
    raise ValueError(f"'{cell}' may have a thousands separator or a decimal mark. Write {first} or {second}")
