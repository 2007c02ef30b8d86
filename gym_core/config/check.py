"""From a composed configuration to `Settings`, with one clear error for what does not fit."""

import logging
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from gym_core.config.compose import ENV_FILE, KNOWN, OVERRIDE, Composed, is_setting
from gym_core.config.keys import PASSED_ON, REFUSED, RENAMED, is_inert
from gym_core.config.settings import Settings
from gym_core.errors import UsageError, did_you_mean, explain
from gym_core.nemo.blocks import TYPES, complete_instances, is_block

log = logging.getLogger(__name__)

_NULLABLE = ("max_steps", "max_tool_seconds", "max_calls_per_turn", "max_failure_rate")
"""For the other settings, null asks for the default."""


def to_settings(composed: Composed) -> Settings:
    problems = dict(key_problems(composed))
    for key, problem in problems.items():
        if composed.origins.get(key) != ENV_FILE:
            raise UsageError(problem)
        log.warning("%s", problem)
    if unused := [key for key in _unread(composed) if key not in problems and composed.origins.get(key) != ENV_FILE]:
        log.info("These NeMo Gym settings have no effect here: %s", ", ".join(unused))
    complete = complete_instances(composed.values)
    for key, value in composed.values.items():
        if is_block(value) and key not in complete and composed.origins.get(key) != ENV_FILE:
            log.warning("'%s' is passed over, since it has no entrypoint. To use it, add: entrypoint: app.py", key)
    values = {RENAMED.get(key, key): value for key, value in composed.values.items() if is_setting(key, value)}
    try:
        return Settings(**{key: one for key, one in values.items() if one is not None or key in _NULLABLE})
    except ValidationError as error:
        raise UsageError(f"Bad settings: {explain(error)}.") from None


def key_problems(composed: Composed) -> Iterator[tuple[str, str]]:
    """The keys that are neither settings nor variables.

    `env.yaml` may hold anything but a near miss, and so may a config with server blocks, whose code may read any key.
    """
    has_servers = any(map(is_block, composed.values.values()))
    complete = complete_instances(composed.values)
    for key, value in composed.values.items():
        if is_block(value) and key not in complete and composed.origins.get(key) == OVERRIDE:
            hint = did_you_mean(key, complete) or " Select it, or give its config with --config."
            yield key, f"An override sets a field of '{key}', but no such instance is loaded.{hint}"
    for key in _unread(composed):
        origin = composed.origins.get(key)
        where = f" in {origin}" if origin else ""
        if typo := _misspelt_type(composed.values[key]):
            yield key, f"'{key}'{where} has no known server type.{typo}"
        elif key in REFUSED:
            yield key, f"Cannot use '{key}'{where}: {REFUSED[key]}."
        elif key == "token_id_capture" and _sends_tokens_away(composed.values[key]):
            yield key, f"Cannot use the sink or external_staging of '{key}'{where}: tokens are kept in each rollout."
        elif key not in KNOWN and not is_inert(key):
            is_free = has_servers or origin == ENV_FILE
            if (hint := did_you_mean(key, KNOWN, closeness=0.9 if is_free else 0.65)) or not is_free:
                yield key, f"Unknown setting '{key}'{where}.{hint}"


def _sends_tokens_away(block: Any) -> bool:
    """A trainer that waits for them there would get none."""
    return isinstance(block, dict) and bool(
        block.get("enabled") and (block.get("sink") or block.get("external_staging"))
    )


def _misspelt_type(value: Any) -> str:
    hints = (did_you_mean(str(kind), TYPES, 0.9) for kind in value) if isinstance(value, dict) else ()
    return next(filter(None, hints), "")


def _unread(composed: Composed) -> Iterator[str]:
    for key, value in composed.values.items():
        is_read = is_setting(key, value) or is_block(value) or key in composed.variables or key in PASSED_ON
        if not (is_read or key.startswith("_") or (key in REFUSED and not value)):
            yield key
