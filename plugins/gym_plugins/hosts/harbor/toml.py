"""Reading a task's text files, and TOML into pydantic models."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from gym_core import GymError

_LARGEST = 1 << 20


class Table(BaseModel):
    """Unknown keys are kept, so that `unknown_keys` can name them."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


Kind = TypeVar("Kind", bound=BaseModel)


def read_text(file: Path) -> str:
    try:
        if file.exists() and not (file.is_file() and file.stat().st_size <= _LARGEST):
            raise GymError(f"{file.name} is not a file of at most 1 MB")
        text = file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise GymError(f"it has no {file.name}") from None
    except OSError as error:
        raise GymError(f"cannot read {file.name}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise GymError(f"{file.name} is not UTF-8 text. Save it as UTF-8")
    return text


def read_toml(file: Path, kind: type[Kind]) -> Kind:
    text = read_text(file)
    try:
        return kind.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GymError(f"{file.name} is not valid TOML: {error}{_odd_character_hint(text, str(error))}") from None
    except ValidationError as error:
        raise GymError(f"{file.name}: {findings(error)}") from None


def _odd_character_hint(text: str, message: str) -> str:
    """Return advice that names a curly quote, a no-break space or the like at the fault, which is hard to see."""
    place = re.search(r"line (\d+), column (\d+)", message)
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if character.isascii() else f". Retype the {unicodedata.name(character, 'character').lower()} there"


def findings(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, one['loc']))}: {one['msg'].removeprefix('Value error, ')}".lstrip(": ")
        for one in error.errors()[:3]
    )


def tables(table: BaseModel, prefix: str = "") -> Iterator[tuple[str, BaseModel]]:
    """Yield this table and those inside it, each with the prefix of its keys."""
    yield prefix, table
    for name in type(table).model_fields:
        if isinstance(inner := getattr(table, name), BaseModel):
            yield from tables(inner, f"{prefix}{name}.")


def unknown_keys(root: BaseModel) -> list[tuple[str, str]]:
    """Return each unknown key, with a suggestion if it looks like a known one, mistyped or in the wrong table."""
    everywhere = {name: prefix + name for prefix, table in [*tables(root)][::-1] for name in type(table).model_fields}
    return [
        (prefix + key, suggestion(key, type(table).model_fields, 0.75) or suggestion(key, everywhere, 1, everywhere))
        for prefix, table in tables(root)
        for key in table.model_extra or ()
    ]


def suggestion(word: str, known: Iterable[str], closeness: float = 0.6, shown: dict[str, str] | None = None) -> str:
    close = get_close_matches(word.lower(), list(known), 1, closeness)
    return f" Did you mean '{(shown or {}).get(close[0], close[0])}'?" if close else ""
