"""Finding known secrets in a text, however they have been escaped, encoded or cut."""

import base64
import functools
import html
import itertools
import json
import math
import os
import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "****"
SHORTEST = 6  # A shorter "secret" is a placeholder such as EMPTY, and masking it everywhere would garble messages.

_ORDINARY = re.compile(
    r"[A-Z]?[a-z]{1,11}|[A-Z]{1,11}|[\d.]{1,11}|(application|text)/[\w.+-]+|\w+\.UTF-8"
    r"|(?i:your)[_-][A-Za-z_-]+|\$?[{<][\w -]+[}>]|(?i:not[_-](needed|used|required)|no[_-]key|lm-studio)"
)


class Search:
    """Looks for pieces of secrets. Where it finds one, it also masks as much of the whole secret as surrounds it."""

    def __init__(self, pieces: Collection[tuple[str, str, str]]) -> None:
        """Each piece comes with what stands before it and after it in its secret."""
        self._pieces = pieces
        self._in_json = {escaped for piece, _, _ in pieces for escaped in _in_json(piece)}

    def finds_in(self, json_text: bytes) -> bool:
        return any(map(json_text.__contains__, self._in_json))

    def masked(self, text: str) -> str:
        spans = []
        for piece, before, after in (one for one in self._pieces if one[0] in text):
            start = -1
            while (start := text.find(piece, start + 1)) >= 0:
                end, earlier = start + len(piece), text[max(0, start - len(before)) : start]
                later = text[end : end + len(after)]
                spans.append((start - _alike(earlier[::-1], before[::-1]), end + _alike(later, after)))
        parts, position = list[str](), 0
        for start, end in sorted(spans):
            if start > position or not parts:  # Secrets that overlap get one mask.
                parts += [text[position:start], MASK]
            position = max(position, end)
        return "".join([*parts, text[position:]])

    def masked_tree(self, tree: Any) -> Any:
        if isinstance(tree, dict):
            return {self.masked(name): self.masked_tree(child) for name, child in tree.items()}
        if isinstance(tree, list):
            return list(map(self.masked_tree, tree))
        return self.masked(tree) if isinstance(tree, str) else tree


@functools.lru_cache(maxsize=32)
def search_for(secrets: frozenset[str], is_message: bool) -> Search:
    """Return the search for these secrets. It looks for each end of one apart, since a text may have been cut."""
    pieces = set()
    for secret in (one for one in secrets if len(one) >= SHORTEST):
        if is_ordinary(secret):
            uses = [secret] if is_message else [f":{secret}@", f"Bearer {secret}"]
            pieces |= {(use, "", "") for use in uses}
            continue
        pieces |= {(encoded, "", "") for encoded in _encodings(secret)}
        for whole in (*_spellings(secret), *(_encodings(secret) if is_message else ())):
            head, tail = _telling_length(whole, is_message), _telling_length(whole[::-1], is_message)
            pieces |= {(whole[:head], "", whole[head:]), (whole[-tail:], whole[:-tail], "")}
    return Search(pieces)


def is_ordinary(secret: str) -> bool:
    """Return True for a word, a number, a placeholder, a media type or a path, which any task may hold."""
    return bool(_ORDINARY.fullmatch(secret)) or (secret.startswith("/") and os.path.exists(secret))  # noqa: PTH110


def _spellings(secret: str) -> set[str]:
    """Return the secret as it is, and as it appears in a URL, in JSON, in HTML and in Python's `repr`."""
    raw = secret.encode(errors="replace")
    quoted = {quote_plus(raw), quote(quote(raw, safe="")), *(quote(raw, safe) for safe in ("", "/", "/:@!$&'(),;=+*"))}
    quoted |= {re.sub("%..", lambda code: code[0].lower(), one) for one in quoted}
    escaped = {one.decode(errors="replace") for one in _in_json(secret)}
    escaped |= {one.replace("/", "\\/") for one in escaped}
    escaped |= {json.dumps(one)[1:-1] for one in escaped}
    return {secret, *quoted, *escaped, html.escape(secret), repr(secret)[1:-1]}


def _encodings(secret: str) -> Iterator[str]:
    """Yield the secret in hexadecimal, and the part of its base64 that is the same whatever surrounds it."""
    raw = secret.encode(errors="replace")
    yield from (raw.hex(), raw.hex().upper())
    for shift, encode in itertools.product(range(3), (base64.b64encode, base64.urlsafe_b64encode)):
        yield encode(bytes(shift) + raw).decode()[math.ceil(shift * 4 / 3) : (shift + len(raw)) * 4 // 3]


def _telling_length(secret: str, is_message: bool) -> int:
    """Return how many of a secret's first characters tell it from other text.

    In data it takes half of them, since all the keys, tokens or certificates of one kind begin alike, and all of
    one that is made of words.
    """
    if not is_message:
        return max(12, len(secret) // 2) if re.search("[0-9A-Z]", secret) else len(secret)
    mixed = (length for length in range(8, 12) if re.match(r"(?=.*\d)(?=.*[A-Za-z])", secret[:length]))
    return next(mixed, 12)


def _in_json(text: str) -> Iterator[bytes]:
    for as_ascii in (False, True):
        yield json.dumps(text, ensure_ascii=as_ascii)[1:-1].encode(errors="replace")


def _alike(one: str, other: str) -> int:
    """Return the length of the beginning that two texts share."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071
