"""Calls between the tests' process and the solution's, one line of JSON each.

Plain data is copied and rebuilt from built-in types, so none of the sender's methods comes with it. Any other object
stays where it is, and the other side gets a `Remote`, which equals nothing but itself.
"""

import builtins
import collections
import json
import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

_COLLECTIONS: Mapping[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, collections.deque)}
_OPERATIONS: Mapping[str, Callable[..., Any]] = {
    "call": operator.call,
    "getattr": getattr,
    "setattr": setattr,
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    **{name: getattr(builtins, name) for name in ("iter", "next", "len", "bool", "str", "repr")},
}


class Unsendable(BaseException):
    """The tests passed an object that cannot be sent to the solution's process."""


class Peer:
    """One end of the connection. It takes over the standard streams, so that prints and reads do not disturb calls."""

    def __init__(self, *, guarded: bool) -> None:
        self._guarded = guarded
        """If true, the other side may only call the functions that it was given, and cannot inspect any object."""
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        self._own: dict[int, Any] = {}
        self._remotes: dict[int, Remote] = {}

    def send(self, message: Any, mark: bytes = b">") -> None:
        self._output.write(mark + json.dumps(message).encode() + b"\n")
        self._output.flush()

    def receive(self) -> Any:
        return json.loads(self._input.readline()[1:])

    def end(self, outcome: str, message: str = "") -> NoReturn:
        """Report the outcome and exit at once, so that no `except` in the tests can undo it."""
        self.send([outcome, message[:300]], b"=")
        os._exit(0)

    def ask(self, operation: str, /, *arguments: Any, **keywords: Any) -> Any:
        self.send(["do", operation, self.encode(arguments), self.encode(keywords)])
        return self.serve(arguments, operation)

    def serve(self, arguments: tuple[Any, ...] = (), operation: str = "") -> Any:
        """Do what the other side asks until it answers, and return the answer."""
        try:
            while (message := self.receive())[0] == "do":
                self._perform(*message[1:])
            kind, value, changes = message
            for index, changed in changes:
                _apply_changes(arguments[index], self._decode(changed))
            if kind == "value":
                return self._decode(value)
            error = _exception(*value)
        except Exception:
            self.end("error", "The code sent something other than a result.")
        if isinstance(error, StopIteration) and operation != "next":  # It would end a loop of checks early.
            error = RuntimeError("StopIteration")
        raise error

    def _perform(self, operation: str, sent: list[Any], keywords: Any) -> None:
        if self._guarded and (operation != "call" or sent[1][0][0] != "yours"):
            raise ValueError(operation)
        arguments = self._decode(sent)
        try:
            value = self.encode(_OPERATIONS[operation](*arguments, **self._decode(keywords)))
            now = [(index, self.encode(one)) for index, one in enumerate(arguments) if _is_mutable(one)]
            self.send(["value", value, [(index, one) for index, one in now if one != sent[1][index]]])
        except (Exception, Unsendable) as error:
            self.send_error(error)

    def send_error(self, error: BaseException) -> None:
        name = next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")
        self.send(["error", [name, str(error)[:1000]], []])

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is Remote:
            return ["yours", value._number]
        if value is None or isinstance(value, bool | str | float):
            return value
        if isinstance(value, int):
            return value if int.bit_length(value) < 64 else ["int", hex(value)]
        if isinstance(value, dict):
            return ["dict", [[self.encode(key), self.encode(one)] for key, one in value.items()]]
        for name, base in _COLLECTIONS.items():
            if isinstance(value, base):
                return [name, [self.encode(one) for one in value]]
        if isinstance(value, bytes | bytearray):
            return ["bytes" if isinstance(value, bytes) else "bytearray", value.hex()]
        if isinstance(value, complex):
            return ["complex", [value.real, value.imag]]
        if isinstance(value, range | slice):
            return [kind.__name__, [self.encode(one) for one in (value.start, value.stop, value.step)]]
        if kind.__module__ in ("fractions", "decimal") and kind.__name__ in ("Fraction", "Decimal"):
            return [kind.__name__, str(value)]
        if _is_array(value):
            return ["array", [self.encode(value.tolist()), value.dtype.name, value.shape]]
        if kind.__module__ == "numpy" and hasattr(value, "tolist"):
            return self.encode(value.tolist())
        if self._guarded and isinstance(value, type) and value in vars(builtins).values():
            return ["type", value.__name__]
        if self._guarded and isinstance(value, Iterator):
            return ["iter", [self.encode(one) for one in value]]
        if self._guarded and not callable(value):
            raise Unsendable(f"The tests pass a {kind.__name__}, which is neither plain data nor a function.")
        self._own[id(value)] = value
        return ["mine", id(value)]

    def _decode(self, data: Any) -> Any:
        match data:
            case None | bool() | int() | float() | str():
                return data
            case [str(name), list(items)] if name in _COLLECTIONS:
                return _COLLECTIONS[name](map(self._decode, items))
            case ["dict", pairs]:
                return {self._decode(key): self._decode(value) for key, value in pairs}
            case ["int", digits]:
                return int(digits, 16)
            case ["bytes" | "bytearray" as name, digits]:
                return getattr(builtins, name).fromhex(digits)
            case ["complex" | "range" | "slice" as name, parts]:
                return getattr(builtins, name)(*map(self._decode, parts))
            case ["Fraction" | "Decimal" as name, str(text)]:
                return getattr(__import__("fractions" if name == "Fraction" else "decimal"), name)(text)
            case ["array", [items, str(dtype), list(shape)]]:
                return self._array(self._decode(items), dtype, shape)
            case ["type", name] if not self._guarded:
                return getattr(builtins, name)
            case ["iter", items] if not self._guarded:
                return map(self._decode, items)
            case ["yours", number]:
                return self._own[number]
            case ["mine", int(number)]:
                return self._remotes.setdefault(number, Remote(self, number))
        raise ValueError(data)

    def _array(self, items: Any, dtype: str, shape: list[int]) -> Any:
        """Rebuild a NumPy array. Tests that do not use NumPy get its items as lists, which `==` can compare."""
        if self._guarded and "numpy" not in sys.modules:
            return items
        array = __import__("numpy").array(items, dtype).reshape(shape)
        if not _is_array(array):
            raise ValueError(dtype)
        return array


def _is_array(value: Any) -> bool:
    """Return True for a NumPy array of numbers or truth values."""
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None) and value.dtype.kind in "biufc"


def _is_mutable(value: Any) -> bool:
    return type(value) in (list, dict, set) or _is_array(value)


def _forwarded(operation: str) -> Any:
    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return self._peer.ask(operation, self, *arguments, **keywords)

    return method


class Remote:
    """A proxy for an object in the other process.

    Comparison, `in` and arithmetic are not forwarded, so the object cannot decide the result of a check.
    """

    def __init__(self, peer: Peer, number: int) -> None:
        vars(self).update(_peer=peer, _number=number)

    __call__, __getattr__, __setattr__ = map(_forwarded, ("call", "getattr", "setattr"))
    __getitem__, __setitem__ = map(_forwarded, ("getitem", "setitem"))
    __iter__, __next__, __len__ = map(_forwarded, ("iter", "next", "len"))
    __bool__, __str__, __repr__ = map(_forwarded, ("bool", "str", "repr"))


def _apply_changes(argument: Any, content: Any) -> None:
    """Apply to an argument the changes that the called function made to its copy."""
    if isinstance(argument, list):
        argument[:] = content
    elif isinstance(argument, dict | set):
        argument.clear()
        argument.update(content)
    elif _is_array(argument):
        argument[...] = content


def _exception(name: str, message: str) -> Exception:
    kind = getattr(builtins, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return RuntimeError(message)
    try:
        return kind(message)
    except TypeError:  # UnicodeError's subclasses want more arguments.
        return ValueError(message)
