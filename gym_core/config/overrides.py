"""Hydra's override grammar: `+a.b=1`, `++x=[p,q]`, `m={k:v}`, `~a`."""

from collections.abc import Iterator, Sequence
from typing import Any

from gym_core.config.trees import DELETE
from gym_core.errors import UsageError
from gym_core.yamlio import MAX_DEPTH


def parse_overrides(overrides: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Each override as a nested mapping. `+`, `++` and no prefix all set a key; `~` gives it the value `DELETE`."""
    if not overrides:
        return
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    parser = OverridesParser.create()
    for text in overrides:
        key = text.partition("=")[0]  # Messages name the key alone, since the value may be a secret.
        if "=" not in text and not text.startswith("~"):
            raise UsageError(f"Unexpected argument '{text}'. An override has the form +key=value.")
        try:
            (override,) = parser.parse_overrides([text])
        except (HydraException, RecursionError):
            raise UsageError(
                f"Cannot read the override {key}=... Put a value with special characters in quotes, and keep them "
                f"from the shell: \"{key}='some text'\"."
            ) from None
        if override.is_sweep_override():
            raise UsageError(f"The override {key}=... has several values. Write a list as '{key}=[a,b]'.")
        if override.package is not None:  # Hydra would move a config group there, and these settings have none.
            raise UsageError(f"The key {key} has an @, which an override cannot. Set it in a config file.")
        if key.count(".") > MAX_DEPTH:
            raise UsageError(f"The key {key[:40]}... has more than {MAX_DEPTH} levels.")
        value: Any = DELETE if override.is_delete() else override.value()
        for part in reversed(override.key_or_group.split(".")):
            value = {part: value}
        yield value
