"""`gym env play`: a person as the model."""

import asyncio
import contextlib
import json
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from gym_core.authoring.details import tool_line
from gym_core.authoring.harness import Bench
from gym_core.cli.parser import Call
from gym_core.cli.subject import one_subject
from gym_core.cli.terminal import show
from gym_core.contracts.model import Model
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.registry.catalog import open_catalog
from gym_core.registry.manifest import WORKLOADS
from gym_core.schema.items import Item, ToolCall, from_model, text_of
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Rollout

_HELP = """Type an answer. End a line with \\ to go on to the next, and start it with // for a real slash.
Call a tool with /NAME key=value ..., /NAME {"key": "value"}, or /NAME VALUE if it has one argument.
/help shows this, and /quit leaves."""


class _Left(GymError):
    pass


class Person(Model):
    """It blocks the event loop while it waits, which is harmless with a single episode."""

    def __init__(self) -> None:
        super().__init__()
        self._shown = 0

    async def respond(self, request: Request) -> Response:
        tools = {spec["name"]: spec for spec in request.tools or () if "name" in spec}
        if not self._shown:
            listed = ["Tools:", *(f"  {tool_line(spec)}" for spec in tools.values())] if tools else []
            show("\n".join([*listed, _HELP, ""]))
            if request.instructions:
                show(f"[system] {request.instructions}")
        self.catch_up(request.input)
        while True:
            try:
                return _turn(_read(), tools)
            except ValueError as advice:
                show(str(advice))

    def catch_up(self, conversation: Sequence[Item]) -> None:
        for item in conversation[self._shown :]:
            if not (self._shown and from_model(item)):
                show(f"[{item.get('role', 'tool')}] {text_of(item.get('content', item.get('output')))}")
        self._shown = len(conversation)


def run(call: Call) -> int:
    keywords = dict(call.keywords)
    task = keywords.pop("task", 0)
    entry = one_subject(open_catalog(keywords), keywords, "env play")
    if entry.kind not in WORKLOADS:
        raise UsageError(f"Only environments and benchmarks can be played, and this is {entry.label}.")
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (importing it gives `input` editing and history)
    bench, person = Bench(entry, keywords | {"max_tool_seconds": None}), Person()
    line = bench.line(task)
    try:
        rollout = asyncio.run(bench.session(lambda play: play(line, person)))
    except _Left:
        show("\nLeft before the end, so there is no verdict.")
        return 0
    person.catch_up([*rollout.request.input, *rollout.response.output])
    show(_outcome(rollout))
    return int(rollout.failure is not None)


def _read() -> str:
    lines: list[str] = []
    try:
        while not lines or lines[-1].endswith("\\"):
            lines.append(input(("... " if lines else "> ") if sys.stdin.isatty() else ""))
    except (EOFError, KeyboardInterrupt):
        raise _Left from None
    return "\n".join(line.removesuffix("\\") for line in lines)


def _turn(text: str, tools: dict[str, Any]) -> Response:
    """Raises `ValueError` with what to tell the person instead."""
    if not text.strip() and sys.stdin.isatty():
        raise ValueError("Type an answer, or /help.")
    if not text.startswith("/") or text.startswith("//"):
        return Response.of(text.removeprefix("/"))
    name, _, rest = (part.strip() for part in text[1:].partition(" "))
    if name == "quit" and name not in tools:
        raise _Left
    if name in ("help", "") and name not in tools:
        raise ValueError(_HELP)
    if name not in tools:
        raise ValueError(f"Unknown tool '{name}'.{did_you_mean(name, tools) or ' /help shows what to type.'}")
    properties = (tools[name].get("parameters") or {}).get("properties", {})
    return Response.of(tool_calls=[ToolCall(name, rest if rest.startswith("{") else _arguments(rest, properties))])


def _arguments(text: str, properties: dict[str, Any]) -> str:
    if text and len(properties) == 1 and not text.startswith(f"{next(iter(properties))}="):
        pairs = dict.fromkeys(properties, text)
    elif all("=" in word for word in shlex.split(text)):
        pairs = dict(word.split("=", 1) for word in shlex.split(text))
    else:
        raise ValueError("Give each argument as key=value, with quotes around a value that has spaces.")
    return json.dumps({key: _value(value, properties.get(key, {})) for key, value in pairs.items()})


def _value(text: str, schema: dict[str, Any]) -> Any:
    with contextlib.suppress(ValueError):
        value = json.loads(text)
        if schema.get("type") != "string" or isinstance(value, str):
            return value
    return text


def _outcome(rollout: Rollout) -> str:
    if failure := rollout.failure:
        return f"\nFailure in the {failure.stage}, so no reward:\n{failure.traceback or failure.message}".rstrip()
    assert rollout.verdict
    facts = {**rollout.verdict.components, **rollout.verdict.details}
    if rollout.stop_reason != "completed":
        facts["ended by"] = rollout.stop_reason
    fields = {name: value for name, value in rollout.task if name != "input"}
    lines = [f"\nReward: {rollout.verdict.reward:g}", *(f"  {name}: {value}" for name, value in facts.items())]
    return "\n".join([*lines, f"Task: {json.dumps(fields, ensure_ascii=False)[:1000]}"])
