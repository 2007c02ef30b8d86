"""One episode's instance of an environment, with the deadline and the checks around each of its methods."""

import asyncio
import dataclasses
import logging
import threading
from collections.abc import Collection
from typing import Any

from gym_core import jsonio
from gym_core.config.settings import Settings
from gym_core.contracts.environment import Environment, Turn
from gym_core.errors import GymError, ToolError, describe
from gym_core.run.clock import Stage
from gym_core.run.threads import Lane, Threads
from gym_core.run.workload import Workload
from gym_core.schema.items import Item, ToolCall
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Timing
from gym_core.schema.task import Task
from gym_core.schema.verdict import Verdict
from gym_core.store.rows import RESERVED

log = logging.getLogger(__name__)


class Seat:
    """An `Episode` drives one, and so does a served session. Its methods raise what the environment's raise."""

    def __init__(self, workload: Workload, settings: Settings, threads: Threads) -> None:
        self.timing = Timing()
        self.tools = [one.spec for one in workload.tools.values()]
        """All that the environment has, once it is set up."""
        self.has_replied = False
        self._workload = workload
        self._settings = settings
        self._lane = Lane(threads)
        self._environment: Environment | None = None

    async def set_up(self, task: Task) -> list[Item]:
        """Returns the environment's opening turn, if it has one."""
        workload, opening = self._workload, None
        if workload.defines("__init__"):
            environment = await self._timed(workload.environment._create, workload.config)
        else:
            environment = workload.environment._create(workload.config)
        self._environment = environment
        if workload.defines("setup"):
            opening = await self._timed(environment.setup, task)
        if workload.defines("list_tools"):
            listed = [dict(spec) for spec in await self._timed(environment.list_tools)]
            checked = Request(input=[], tools=listed).tools or ()
            self.tools += [spec for spec in checked if spec.get("name") not in workload.tools]
        return _items(opening)

    async def call(self, call: ToolCall, offered: Collection[str]) -> Any:
        """The tool's result. Raises `ToolError` for a wrong call, and so for any tool that is not `offered`."""
        assert self._environment is not None
        methods = self._workload.tools
        if call.name in offered and (tool := methods.get(call.name)):
            return await self._timed(getattr(self._environment, tool.attribute), **tool.check(call))
        if not self._workload.defines("call_tool"):
            offered = [name for name in offered if name in methods]
        if call.name not in offered:
            raise ToolError(f"Unknown tool {call.name[:100]!r}. Available tools: {', '.join(offered) or 'none'}.")
        return await self._timed(self._environment.call_tool, call)

    async def observe(self, call: ToolCall, offered: Collection[str]) -> str:
        """What the model is shown for a call, right or wrong."""
        try:
            result = await self.call(call, offered)
        except ToolError as error:
            result = {"error": str(error)}
        return shown(result)

    async def reply(self, response: Response) -> list[Item]:
        assert self._environment is not None
        self.has_replied = True
        return _items(await self._timed(self._environment.reply, response)) if self._workload.defines("reply") else []

    async def solve(self) -> None:
        assert self._environment is not None
        if not self._workload.defines("solve"):
            raise GymError(f"'{self._workload.name}' has no reference solution to run here. Choose another --agent.")
        await self._timed(self._environment.solve)

    @property
    def max_episode_seconds(self) -> float | None:
        ours, theirs = self._settings.max_episode_seconds, getattr(self._environment, "max_episode_seconds", None)
        return min(ours, theirs) if ours and theirs else ours or theirs or None

    async def grade(self, task: Task, response: Response) -> Verdict:
        assert self._environment is not None
        with Stage(self.timing, "grader", self._settings.grader_timeout_seconds, "grader_timeout_seconds"):
            result = await self._lane.call(self._environment.verify, task, response)
        verdict = dataclasses.replace(result) if isinstance(result, Verdict) else Verdict(result)  # Checked anew.
        if verdict.details:
            if taken := [name for name in verdict.details if name in RESERVED or name.startswith("_ng_")]:
                raise ValueError(f"A verdict's details cannot have the name '{taken[0]}', which rollouts use.")
            verdict.details = jsonio.loads(jsonio.dumps(verdict.details))  # As a resumed run will read them.
        return verdict

    async def close(self) -> None:
        """Raises only what comes from outside the episode. A second call does nothing."""
        environment, self._environment = self._environment, None
        try:
            if environment is not None and self._workload.defines("close"):
                with Stage(self.timing, None, self._settings.tool_timeout_seconds, "tool_timeout_seconds"):
                    await self._lane.call(environment.close)
        except BaseException as error:
            if is_from_outside(error):
                raise
            log.warning("close() of %s failed: %s", self._workload.name, describe(error))
        finally:
            self._lane.release()

    async def _timed(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        with Stage(self.timing, "tools", self._settings.tool_timeout_seconds, "tool_timeout_seconds"):
            return await self._lane.call(method, *arguments, **keywords)


def shown(result: Any) -> str:
    """A tool's result, as the model sees it."""
    return result if isinstance(result, str) else jsonio.dumps(result).decode()


def names_in(tools: list[dict[str, Any]] | None) -> list[str]:
    return [spec["name"] for spec in tools or () if "name" in spec]


def is_from_outside(error: BaseException) -> bool:
    """Whether an exception comes from outside the episode, and not from a plugin's own code."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return bool(task and task.cancelling())
    on_main_thread = threading.current_thread() is threading.main_thread()
    return isinstance(error, GeneratorExit) or (isinstance(error, KeyboardInterrupt) and on_main_thread)


def _items(turn: Turn) -> list[Item]:
    return [] if turn is None else Request.model_validate({"input": turn}).input
