"""What the worker knows of an open episode, and what the code for both of verifiers' APIs shares."""

import collections
import dataclasses
import functools
import math
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

Results = dict[str, dict[str, Any]]
"""The fields of a `Verdict` for the policy, or for each player that has played."""


class RefusedError(Exception):
    """The run cannot go on. The message is for the user."""


@dataclasses.dataclass
class Episode:
    urls: dict[str, str]
    key: str
    seed: str
    """Seeds `random`, so that what an episode draws before it first waits is the same in a replay."""
    key_variable: str = dataclasses.field(default_factory=lambda: f"GYM_API_KEY_{uuid.uuid4().hex}")
    """verifiers reads a key only from a variable. It hides those with API_KEY in their name from its programs."""
    runs: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    latest_player: str = ""
    players: dict[str, str] = dataclasses.field(default_factory=dict)
    """The player or role of each trace, by the trace's id."""
    reward_errors: dict[int, str] = dataclasses.field(default_factory=dict)
    """What a reward function has raised, by the `id` of the rollout's state."""


EPISODE: ContextVar[Episode | None] = ContextVar("episode", default=None)


def players_of(runs: dict[str, int]) -> dict[str, list[str]]:
    """Return the player of each run of each seat."""
    if sum(runs.values()) == 1:
        return {seat: ["policy"] for seat in runs}
    return {seat: [f"{seat}_{one + 1}" for one in range(most)] if most > 1 else [seat] for seat, most in runs.items()}


def result_of(reward: float, scores: dict[str, Any], **details: Any) -> dict[str, Any]:
    components = {name: float(one) for name, one in scores.items() if one is not None and math.isfinite(one)}
    return {"reward": reward, "components": components, "details": {k: v for k, v in details.items() if v is not None}}


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function of a class or a module by `wrapper`, whose first argument is the original."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **keywords: wrapper(original, *arguments, **keywords))


@functools.cache
def http_client() -> Any:
    """Return the client for all episodes' models. It keeps no connection, since their ports close."""
    import httpx

    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.AsyncClient(timeout=None, limits=limits, trust_env=False)
