"""Keeping secrets out of what is printed and stored.

A component declares its secrets, so its options are masked only by their type or by a short list of names. Variables
declare nothing. For those, `guess` masks every name that suggests a secret.
"""

import base64
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

MASK = "****"

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
_KEY_NAME = re.compile(
    r"(^|_)api_?keys?(_|$)|(^|_)password$|^((default_|extra_)?headers|token|auth(orization)?|credentials|cookies|env)$"
)
"""The names under which a component's option is a secret whatever its type. docs/settings.md lists them."""
_KEY_VALUE = re.compile(r"(Bearer )?(?=\S*[0-9A-Z])[^\s<>]{16,}")
_SECRET_ENDING = re.compile(
    r"((^|_|api|access|secret)keys?|token|secrets?|pass(w(or)?d|phrase)|headers?|(^|_)auth(orization)?|credentials?"
    r"|cookies?)$"
)
_SECRET_NAME = re.compile(rf"{_SECRET_ENDING.pattern}|(^|_)(api_?key|secret)_")
_PLAIN_NAME = re.compile(
    r"(^|_)((answer|cache|id|input|label|output|prompt|question|sort|target|text)_keys?"
    r"|(bos|end|eos|pad|start|stop)_token)$"
)
_SECRET_BLOCK = re.compile(r"(api_?key|keys|secrets|headers?|auth(orization)?|credentials?|cookies)$")
_VERSION = r"\d+\.\d+\.\d+(?!\.?\w)"  # No host, so gitlab://NAME@0.0.1 has no login.
_URL_LOGIN = re.compile(rf"(?<=://)(?:[^/\s]+|[^/\s:\[]+:(?!\d+/)\S{{1,200}})(?=@(?!{_VERSION}))")
_URL_PARAMETER = re.compile(
    r"([?&][\w-]{0,40}(?:key|token|secret|sig|signature|password|auth|credential)=)([^&\s'\"]+)", re.IGNORECASE
)
_SHORTEST = 6  # A shorter "secret" is a placeholder such as EMPTY, and masking it everywhere would garble messages.
_SHORTEST_VARIABLE = 12  # Variables that have nothing to do with a run hold words, as in PASSWORD=postgres.


def is_secret(name: object) -> bool:
    """Return True if the name of a variable suggests a secret."""
    words = _words(name)
    return bool(_SECRET_NAME.search(words)) and not _PLAIN_NAME.search(words)


def _words(name: object) -> str:
    return _WORD_BREAK.sub("_", str(name)).lower()


def holds_secret(name: object, value: Any, guess: bool = False) -> bool:
    """Return True if the value under this name is a secret, whatever type it was declared with."""
    if not _may_hold_secret(name, value):
        return False
    words = _words(name)
    return guess or bool(_KEY_NAME.search(words) or (_SECRET_ENDING.search(words) and _looks_like_key(value)))


def _may_hold_secret(name: object, value: Any) -> bool:
    """A mapping under a name such as `DoorKey` is a block of options, and `num_keys: 3` is a count."""
    if isinstance(value, Mapping) and name == "env":  # A program's environment variables, whatever they are called.
        return bool(value) and not any(isinstance(one, Mapping | list) for one in value.values())
    if isinstance(value, Mapping):
        return bool(value and _SECRET_BLOCK.search(_words(name))) and is_secret(name)
    is_small = isinstance(value, int | float) and abs(value) < 10 ** (_SHORTEST - 1)
    return value is not None and not is_small and is_secret(name)


def _looks_like_key(value: Any) -> bool:
    return any(isinstance(one, str) and _KEY_VALUE.fullmatch(one.strip()) for _, one in leaves(value))


def leaves(tree: Any, name: object = None) -> Iterator[tuple[object, Any]]:
    """Yield each value of a tree that is no container, with the nearest name above it."""
    if isinstance(tree, Mapping):
        for key, child in tree.items():
            yield from leaves(child, key)
    elif isinstance(tree, list | tuple | set | frozenset):
        for child in tree:
            yield from leaves(child, name)
    else:
        yield name, tree


def secrets_in(value: Any, secret: bool = False, *, guess: bool = False) -> Iterator[str]:
    """Yield the secrets in a tree of settings: each `SecretStr`, the values under key names, and those in URLs."""
    if hasattr(value, "get_secret_value"):
        yield from secrets_in(value.get_secret_value(), True)
    elif isinstance(value, Mapping):
        for name, child in value.items():
            yield from secrets_in(child, secret or holds_secret(name, child, guess), guess=guess)
    elif isinstance(value, list | tuple | set | frozenset):
        for child in value:
            yield from secrets_in(child, secret, guess=guess)
    elif secret and isinstance(value, str | int | bytes):
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        yield from (text, text.strip().removeprefix("Bearer "))
    elif isinstance(value, str):
        yield from _in_urls(value)


def _in_urls(text: str) -> Iterator[str]:
    """Each as typed, and as a server that repeats it in an error would have received it."""
    for login in _URL_LOGIN.findall(text):
        user, _, password = login.partition(":")
        yield from (password or user, unquote(password or user))
        yield base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
    for _, key in _URL_PARAMETER.findall(text):
        yield from (key, unquote(key))


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Text without the given secrets, those in environment variables, and logins or keys in its URLs."""
    found = [secret for secret in secrets if len(secret) >= _SHORTEST and secret in text]
    for name, value in os.environ.items():
        if len(value := value.strip()) >= _SHORTEST_VARIABLE and value in text and is_secret(name):
            found.append(value)
    return _URL_PARAMETER.sub(rf"\1{MASK}", _URL_LOGIN.sub(MASK, _replaced(text, found)))


def without(tree: Any, secrets: Collection[str]) -> Any:
    """JSON data without these secrets. Unlike `scrub` it guesses at no others, which suits what holds results."""
    if not secrets:
        return tree
    if isinstance(tree, dict):
        return {name: without(child, secrets) for name, child in tree.items()}
    if isinstance(tree, list):
        return [without(child, secrets) for child in tree]
    return _replaced(tree, [one for one in secrets if len(one) >= _SHORTEST]) if isinstance(tree, str) else tree


def _replaced(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # One may be a part of another.
        text = text.replace(secret, MASK)
    return text


def masked(tree: Any, also: Iterable[str] = (), *, guess: bool = False, checked: Any = None) -> Any:
    """A copy of a tree of settings that is safe to show. A secret is masked wherever else it was copied, too.

    `checked` holds the same options with their declared types. It finds a `SecretStr` that is too short to search for.
    """
    secrets = {*secrets_in(tree, guess=guess), *also}
    declared = {
        (name, text) for name, one in leaves(checked) if hasattr(one, "get_secret_value") for text in secrets_in(one)
    }

    def walk(value: Any, name: object) -> Any:
        if isinstance(value, Mapping):
            return {key: MASK if holds_secret(key, child, guess) else walk(child, key) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return [walk(child, name) for child in value]
        if hasattr(value, "get_secret_value") or (declared and (name, str(value)) in declared):
            return MASK
        return scrub(value, secrets) if isinstance(value, str) else value

    return walk(tree, None)
