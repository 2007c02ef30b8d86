"""The model of `gym env play`: a person at the terminal, who types each turn."""

import contextlib
import json
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

from gym_core.authoring.describe import tool_line
from gym_core.authoring.harness import Harness
from gym_core.contracts.model import Model
from gym_core.errors import GymError, did_you_mean
from gym_core.schema.items import Item, ToolCall, from_model, text_of
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Rollout

_HELP = """Type an answer. End a line with \\ to go on to the next, and start it with // for a real slash.
Call a tool with /NAME key=value ..., /NAME {"key": "value"}, or /NAME VALUE if it has one argument.
/help shows this, and /quit leaves."""


class Quit(GymError):
    """Raised when the person leaves before the episode has ended."""


class HumanModel(Model):
    """Asks a person for each turn. It blocks the event loop while it waits, which is harmless with a single episode."""

    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show
        self._shown: dict[str | None, int] = {}
        """How many items of each player's conversation have been shown. Without players, the only key is None."""
        self._last_player: str | None = None
        self._environment: Any = None

    def follow_turns(self, harness: Harness) -> None:
        """Keep hold of the episode's environment if it has players, since a request does not say whose turn it is."""
        kind = harness.workload.environment

        def __init__(environment: Any) -> None:
            kind.__init__(environment)
            self._environment = environment

        if harness.workload.players:
            harness.substitute(type(kind.__name__, (kind,), {"__init__": __init__}))

    async def respond(self, request: Request) -> Response:
        tools = {spec["name"]: spec for spec in request.tools or () if "name" in spec}
        if not self._shown:
            listed = ["Tools:", *(f"  {tool_line(spec)}" for spec in tools.values())] if tools else []
            self._show("\n".join([*listed, _HELP, ""]))
            if request.instructions:
                self._show(f"[system] {request.instructions}")
        self._catch_up(request.input, self._environment and self._environment.player)
        while True:
            try:
                return _parse_turn(_read_input(), tools)
            except ValueError as advice:
                self._show(str(advice))

    def show_rest(self, rollout: Rollout) -> None:
        """Show what the person's players were told after their last turns. Another model's player stays private."""
        for player, own in rollout.by_player().items():
            if player is None or player in self._shown:
                self._catch_up([*own.request.input, *own.response.output], player)

    def _catch_up(self, conversation: Sequence[Item], player: str | None) -> None:
        """Show the items of one player's conversation that the person has not seen yet."""
        shown = self._shown.get(player, 0)
        unseen = [item for item in conversation[shown:] if not (shown and from_model(item))]
        if unseen and player != self._last_player:
            self._show(f"\nYou are the player '{player}'.")
            self._last_player = player
        for item in unseen:
            self._show(f"[{item.get('role', 'tool')}] {text_of(item.get('content', item.get('output')))}")
        self._shown[player] = len(conversation)


def _read_input() -> str:
    lines: list[str] = []
    try:
        while not lines or lines[-1].endswith("\\"):
            prompt = "... " if lines else "> "
            lines.append(input(prompt if sys.stdin.isatty() else ""))
    except (EOFError, KeyboardInterrupt):
        raise Quit from None
    return "\n".join(line.removesuffix("\\") for line in lines)


def _parse_turn(text: str, tools: dict[str, Any]) -> Response:
    """Return the turn that a person typed, or raise `ValueError` with advice for that person."""
    if not text.strip() and sys.stdin.isatty():
        raise ValueError("Type an answer, or /help.")
    if not text.startswith("/") or text.startswith("//"):
        return Response.of(text.removeprefix("/"))
    name, _, rest = (part.strip() for part in text[1:].partition(" "))
    if name == "quit" and name not in tools:
        raise Quit
    if name in ("help", "") and name not in tools:
        raise ValueError(_HELP)
    if name not in tools:
        raise ValueError(f"Unknown tool '{name}'.{did_you_mean(name, tools) or ' /help shows what to type.'}")
    properties = (tools[name].get("parameters") or {}).get("properties", {})
    return Response.of(
        tool_calls=[ToolCall(name, rest if rest.startswith("{") else _parse_arguments(rest, properties))]
    )


def _parse_arguments(text: str, properties: dict[str, Any]) -> str:
    if text and len(properties) == 1 and not text.startswith(f"{next(iter(properties))}="):
        pairs = dict.fromkeys(properties, text)
    elif all("=" in word for word in shlex.split(text)):
        pairs = dict(word.split("=", 1) for word in shlex.split(text))
    else:
        raise ValueError("Give each argument as key=value, with quotes around a value that has spaces.")
    return json.dumps({key: _parse_value(value, properties.get(key, {})) for key, value in pairs.items()})


def _parse_value(text: str, schema: dict[str, Any]) -> Any:
    with contextlib.suppress(ValueError):
        value = json.loads(text)
        if schema.get("type") != "string" or isinstance(value, str):
            return value
    return text
