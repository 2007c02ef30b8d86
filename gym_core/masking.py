"""Keeping secrets out of what is printed, stored or sent to a model.

A component declares its secrets, so its options are masked only by their type or by a short list of names. Variables
declare nothing. For those, `guess` masks every name that suggests a secret.
"""

import base64
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from gym_core.secret_search import MASK as MASK
from gym_core.secret_search import SHORTEST, is_ordinary, search_for

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")
_KEY_NAME = re.compile(
    r"(^|_)api_?keys?(_|$)|(^|_)password$|^((default_|extra_)?headers|token|auth(orization)?|credentials|cookies|env)$"
)
"""The names under which a component's option is a secret whatever its type. docs/settings.md lists them."""
_CREDENTIAL_NAME = re.compile(
    r"(api|access|private|secret)_?keys?(_\d+)?$|(token|secret|pass(w(or)?d|phrase)|authorization|_pass|_pat|_pwd)$"
)
"""Unlike a name that merely ends in `key` or `headers`, these leave no doubt about their values."""
_VENDOR_KEY = re.compile(r"(sk-|hf_|gh[oprsu]_|github_pat_|glpat-|xox[abp]-|nvapi-|AIza)[\w-]{20,}")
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
_URL = re.compile(r"(?:^|[\s,])[\w+.:-]{1,40}://[^\s,]+")
_URL_LOGIN = re.compile(rf"(?<=://)(?:[^/\s]+|[^/\s:\[]+:(?!\d+/)\S{{1,200}})(?=@(?!{_VERSION}))")
_URL_PARAMETER = re.compile(
    r"([?&][\w-]{0,40}(?:key|token|secret|sig|signature|password|auth|credential)=)([^&\s'\"]+)", re.IGNORECASE
)
_SCHEMA_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_SHORTEST_VARIABLE = 12  # Variables that have nothing to do with a run hold words, as in PASSWORD=postgres.


def is_secret(name: object) -> bool:
    """Return True if the name of a variable suggests a secret."""
    words = words_of(name)
    return bool(_SECRET_NAME.search(words)) and not _PLAIN_NAME.search(words)


def words_of(name: object) -> str:
    """Return a name in lower case, with an underscore between its words."""
    return _WORD_BREAK.sub("_", str(name)).lower()


def holds_secret(name: object, value: Any, guess: bool = False) -> bool:
    """Return True if the value under this name is a secret, whatever type it was declared with."""
    if not _may_hold_secret(name, value):
        return False
    words = words_of(name)
    return guess or bool(_KEY_NAME.search(words) or (_SECRET_ENDING.search(words) and _looks_like_key(value)))


def _may_hold_secret(name: object, value: Any) -> bool:
    """A mapping under a name such as `DoorKey` is a block of options, and `num_keys: 3` is a count."""
    if isinstance(value, Mapping) and value.get("type") in _SCHEMA_TYPES:  # It describes an argument of a tool.
        return False
    if isinstance(value, Mapping) and name == "env":  # A program's environment variables, whatever they are called.
        return bool(value) and not any(isinstance(one, Mapping | list) for one in value.values())
    if isinstance(value, Mapping):
        return bool(value and _SECRET_BLOCK.search(words_of(name))) and is_secret(name)
    is_small = isinstance(value, int | float) and abs(value) < 10 ** (SHORTEST - 1)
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


class Secrets(frozenset[str]):
    """Texts to mask. Those that are not `certain` may be plain settings, and so are masked only in messages."""

    certain: frozenset[str]

    @classmethod
    def of(cls, texts: Iterable[str], certain: Iterable[str]) -> "Secrets":
        secrets = cls(texts)
        secrets.certain = secrets.intersection(certain)
        return secrets

    def joined(self, other: "Secrets") -> "Secrets":
        """Return the union of both, which unlike `|` remembers which texts are certain."""
        return Secrets.of(self | other, self.certain | other.certain)


def secrets_in(value: Any, *, guess: bool = False) -> Secrets:
    """Return the secrets in a tree of settings: each `SecretStr`, the values under key names, and those in URLs."""
    return _gathered(_found_in(value, "", False, guess))


def _gathered(found: Iterable[tuple[str, bool]]) -> Secrets:
    """Return the secrets for these pairs of a text and whether its name or type marks it as a credential.

    A text that is not marked is still certain, unless it consists of plain words.
    """
    pairs = list(found)
    certain = [text for text, is_known in pairs if is_known or not _is_words(text)]
    return Secrets.of((text for text, _ in pairs), certain)


def _found_in(value: Any, name: object, is_secret_part: bool, guess: bool) -> Iterator[tuple[str, bool]]:
    if hasattr(value, "get_secret_value"):
        # A block such as `env` may give this type to all its values, and then says nothing about one of them.
        yield from _found_in(value.get_secret_value(), name if is_secret_part else "secret", True, guess)
    elif isinstance(value, Mapping):
        for key, child in value.items():
            yield from _found_in(child, key, is_secret_part or holds_secret(key, child, guess), guess)
    elif isinstance(value, list | tuple | set | frozenset):
        for child in value:
            yield from _found_in(child, name, is_secret_part, guess)
    elif is_secret_part and isinstance(value, str | int | bytes):
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for one in (text, re.sub(r"^(Bearer|Basic|[Tt]oken) ", "", text.strip())):
            yield one, _names_credential(name)
    elif isinstance(value, str):
        yield from _in_urls(value)


def _in_urls(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each login and key as typed, and as a server that repeats it in an error would have received it."""
    for login in _URL_LOGIN.findall(text):
        user, _, password = login.partition(":")
        yield from ((one, bool(password)) for one in (password or user, unquote(password or user)))
        yield base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode(), True
    for name, key in _URL_PARAMETER.findall(text):
        yield from ((one, _names_credential(name[1:-1])) for one in (key, unquote(key)))


def _names_credential(name: object) -> bool:
    return bool(_CREDENTIAL_NAME.search(words_of(name)))


def _is_words(text: str) -> bool:
    """Return True for a text such as `customer_region`, `CustomerId` or `America/New_York`, which no key resembles."""
    lengths = [len(word) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]
    if not (lengths and re.fullmatch(r"\d{0,2}", re.sub(r"[A-Za-z_./:, -]", "", text))):
        return False
    return max(lengths) <= 14 and sum(lengths) >= 3 * len(lengths)


def environment_secrets() -> Secrets:
    """Return the environment variables' values that a name or a known form marks as secret, and the keys in URLs."""
    found = []
    for name, value in os.environ.items():
        if len(value := value.strip()) < SHORTEST:
            continue
        is_credential, is_long = _names_credential(name), len(value) >= _SHORTEST_VARIABLE
        if is_credential and not (_PLAIN_NAME.search(words_of(name)) or (_is_words(value) and not is_long)):
            found.append((value, True))
        elif is_long and (is_secret(name) or _VENDOR_KEY.fullmatch(value)):
            found.append((value, False))
        for url in _URL.findall(value) if "://" in value else ():
            found += [one for one in _in_urls(url) if not is_ordinary(one[0])]
    return _gathered(found)


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Return a message without these secrets, those in environment variables, and the logins and keys in its URLs."""
    text = search_for(environment_secrets().union(secrets), True).masked(text)
    return _URL_PARAMETER.sub(rf"\1{MASK}", _URL_LOGIN.sub(MASK, text))


def without(value: Any, secrets: Collection[str], *, is_message: bool = False) -> Any:
    """Return the value itself if it holds none of these secrets, and otherwise its JSON form with them masked.

    This is for tasks, transcripts and results, where a mask could change a reward. So it guesses at no other secrets.
    Unless `is_message`, a secret that is ordinary text, such as the password `postgres`, is masked only in a login.
    """
    if not secrets:
        return value
    search = search_for(frozenset(secrets) if is_message else _certain(secrets), is_message)
    if isinstance(value, str):
        return search.masked(value)
    from gym_core import jsonio  # It loads pydantic, which listing commands do without.

    text = jsonio.dumps(value)
    return search.masked_tree(jsonio.loads(text)) if search.finds_in(text) else value


def line_without(line: bytes, secrets: Collection[str]) -> bytes:
    """Return a line of JSON as `without` would leave it."""
    if not (secrets and (search := search_for(_certain(secrets), False)).finds_in(line)):
        return line
    from gym_core import jsonio

    try:
        return jsonio.dump_line(search.masked_tree(jsonio.loads(line)))
    except ValueError:  # A killed run may have left half a line.
        return search.masked(line.decode(errors="replace")).encode()


def _certain(secrets: Collection[str]) -> frozenset[str]:
    return secrets.certain if isinstance(secrets, Secrets) else frozenset(secrets)


def is_like_a_key(value: Any) -> bool:
    """Return True for a long text with no word in it, such as a key whose option has a name that does not say so."""
    return isinstance(value, str) and bool(re.fullmatch(r"[\w+=-]{16,}", value)) and not _is_words(value)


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
