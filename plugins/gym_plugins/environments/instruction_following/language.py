"""The language of a text, by the detector that IFEval uses, made repeatable."""

import functools
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

_LONGEST = 20_000
"""The detector reads 10,000 characters, but first searches all that it is given for addresses."""


@functools.cache
def known_languages() -> frozenset[str]:
    """Their ISO 639-1 codes."""
    return frozenset(profile.name.partition("-")[0] for profile in _profiles())


def language_of(text: str) -> str | None:
    """None for a text without letters."""
    from langdetect import LangDetectException  # type: ignore[import-untyped]

    detector = _factory().create()
    # The detector skips words in capitals, and would guess from their first letters.
    detector.append(text[:_LONGEST].lower() if text.isupper() else text[:_LONGEST])
    try:
        return str(detector.detect()).partition("-")[0]
    except LangDetectException:
        return None


def _profiles() -> list[Traversable]:
    """Sorted, since the order of a folder differs between machines and decides ties."""
    found = (one for one in (files("langdetect") / "profiles").iterdir() if not one.name.startswith("."))
    return sorted(found, key=lambda one: one.name)


@functools.cache
def _factory() -> Any:
    """One of our own, because the library's is shared with whoever else may seed it."""
    from langdetect import DetectorFactory

    factory = DetectorFactory()
    factory.load_json_profile([profile.read_text(encoding="utf-8") for profile in _profiles()])
    factory.set_seed(0)
    return factory
