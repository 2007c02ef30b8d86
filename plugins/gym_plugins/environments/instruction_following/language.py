"""Detecting the language of a text with the detector that IFEval uses, seeded so that results are repeatable."""

import functools
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

_MAX_CHARS = 20_000
"""The number of characters that the detector is given.

It reads only 10,000, but first searches all of its input for addresses.
"""


@functools.cache
def known_languages() -> frozenset[str]:
    """Return the ISO 639-1 codes of the languages that the detector knows."""
    return frozenset(profile.name.partition("-")[0] for profile in _profiles())


def language_of(text: str) -> str | None:
    """Return the code of a text's language, or None if the text has no letters."""
    from langdetect import LangDetectException  # type: ignore[import-untyped]

    detector = _factory().create()
    # The detector skips words in capitals, and would guess from their first letters.
    detector.append(text[:_MAX_CHARS].lower() if text.isupper() else text[:_MAX_CHARS])
    try:
        return str(detector.detect()).partition("-")[0]
    except LangDetectException:
        return None


def _profiles() -> list[Traversable]:
    """Return the detector's language profiles, sorted, since their order decides ties and differs between machines."""
    found = (one for one in (files("langdetect") / "profiles").iterdir() if not one.name.startswith("."))
    return sorted(found, key=lambda one: one.name)


@functools.cache
def _factory() -> Any:
    """Return a private detector factory, because other code may reseed the library's shared one."""
    from langdetect import DetectorFactory

    factory = DetectorFactory()
    factory.load_json_profile([profile.read_text(encoding="utf-8") for profile in _profiles()])
    factory.set_seed(0)
    return factory
