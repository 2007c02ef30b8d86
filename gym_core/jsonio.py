"""JSON that keeps every value exact: integers past 64 bits, and the lone surrogates that models emit."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import orjson
from pydantic_core import from_json, to_jsonable_python

MAX_DEPTH = 100
_CONTAINERS = (dict, list, tuple)
# Legal inside a JSON string, but `str.splitlines` in someone else's reader would break the row at them.
_LINE_BREAKS = tuple((char.encode(), b"\\u%04x" % ord(char)) for char in "\x85\u2028\u2029")


def loads(text: str | bytes) -> Any:
    """Parse JSON, or raise `ValueError`: a `json.JSONDecodeError` when the fault has a position."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):
        pass  # Only the standard library reads a lone surrogate.
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except ValueError as error:
        if type(error) is ValueError:
            raise ValueError("a number has thousands of digits. Put it in quotes") from None
        raise


def dumps(value: Any, *, sort_keys: bool = False) -> bytes:
    """Return compact JSON, with null for NaN and infinity.

    What has no JSON form is converted as pydantic would, or else written as its `str`.
    """
    # With this option, orjson imports NumPy at the first value that it does not know, such as a path.
    arrays = orjson.OPT_SERIALIZE_NUMPY if "numpy" in sys.modules else 0
    try:
        return orjson.dumps(value, _plain, arrays | orjson.OPT_SORT_KEYS if sort_keys else arrays)
    except orjson.JSONEncodeError:  # A lone surrogate, an integer past 64 bits, or a key that is no string.
        try:
            return json.dumps(_converted(value), sort_keys=sort_keys, separators=(",", ":")).encode()
        except RecursionError:
            raise ValueError("the value is nested too deeply, or contains itself") from None


def dump_line(value: Any) -> bytes:
    """Return a value as one line of a JSON Lines file."""
    line = dumps(value)
    if 0xC2 in line or 0xE2 in line:  # Their first bytes. This is several times as fast as `isascii`.
        for raw, escaped in _LINE_BREAKS:
            line = line.replace(raw, escaped)
    return line + b"\n"


def may_be_too_deep(data: bytes | bytearray) -> bool:
    """Return False, quickly, for JSON that has too few brackets to be too deep."""
    # Removing a byte is several times as fast as counting it, and stops once there are enough.
    rest = data.replace(b"[", b"", MAX_DEPTH + 1).replace(b"{", b"", MAX_DEPTH + 1)
    return len(data) - len(rest) > MAX_DEPTH


def is_too_deep(values: Iterable[Any], depth: int = 1) -> bool:
    """Return True if an object with these values is so deep that writing or reading it could exhaust the stack."""
    for value in values:
        if type(value) is not str and isinstance(value, _CONTAINERS):
            members = value.values() if isinstance(value, dict) else value
            if depth == MAX_DEPTH or is_too_deep(members, depth + 1):
                return True
    return False


def _converted(value: Any) -> Any:
    """Convert a value as orjson would, so that the standard library can write it.

    This uses one frame for each level, where a comprehension would use two, so it goes about as deep as `loads`.
    """
    if isinstance(value, dict):
        return dict(zip(map(_key, value), map(_converted, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return list(map(_converted, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else _converted(_plain(value))


def _key(key: Any) -> str:
    plain = _converted(key)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):  # Its own order changes between processes, and with it a task's id.
        return sorted(value, key=dumps)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist") and not isinstance(value, type):  # An array or a tensor.
        return value.tolist()
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")
