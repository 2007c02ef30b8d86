"""Running one episode's instance of an environment, with a deadline and checks around each of its methods."""

import dataclasses
import logging
from collections.abc import Collection
from typing import Any

from gym_core import jsonio
from gym_core.config.settings import Settings
from gym_core.contracts.environment import Environment, Turn
from gym_core.episode.calls import known_secrets, result_without_secrets
from gym_core.episode.clock import Stage, timeout_error
from gym_core.episode.outcomes import ToolRaised, is_interruption, tool_error_for
from gym_core.episode.stalls import labelled
from gym_core.episode.threads import PinnedThread, Threads
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, ToolError, describe
from gym_core.masking import scrub, without
from gym_core.schema.items import Item, ToolCall
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Timing, ToolErrorRecord
from gym_core.schema.task import Task
from gym_core.schema.verdict import Verdict
from gym_core.store.rows import RESERVED, STAMP_PREFIX

log = logging.getLogger(__name__)

NOT_RUN = {
    "time": '{"error":"This call was not run, because the episode is out of time."}',
    "calls": '{"error":"This call was not run, because its turn has too many calls."}',
}
"""What the model is shown for a call that is past a limit."""


class EnvironmentRunner:
    """Creates an environment and calls its methods, for an `Episode` or a served session.

    Its methods raise what the environment's raise. The run's secrets are masked in all that it returns.
    """

    def __init__(self, workload: Workload, settings: Settings, threads: Threads) -> None:
        self.timing = Timing()
        self.tools = [one.spec for one in workload.tools.values()]
        """The specs of the environment's tools. The list is complete after `set_up`."""
        self.has_replied = False
        self.tool_errors: list[ToolErrorRecord] = []
        self.position = -1
        """The episode's line in the run's inputs. With the number of a call, it names that call to the watchdog."""
        self.stalled_calls: Collection[int] = ()
        """The numbers of the calls that froze a process in an earlier attempt. They are not run again."""
        self._calls = 0
        self._secrets = known_secrets()
        self._workload = workload
        self._settings = settings
        self._thread = PinnedThread(threads)
        self._environment: Environment | None = None

    async def set_up(self, task: Task) -> list[Item]:
        """Create the environment, set it up for a task, and return its opening turn, which may be empty."""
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
            for spec in checked:
                if spec["type"] == "function":
                    spec.setdefault("strict", False)  # OpenAI's default makes every argument required.
            self.tools += [spec for spec in checked if spec.get("name") not in workload.tools]
        self.tools = without(self.tools, self._secrets)
        return self._items(opening)

    async def call(self, call: ToolCall, offered: Collection[str], by_model: bool = True) -> tuple[str, bool]:
        """Return the tool's result as the model is shown it, and whether that is JSON.

        A wrong call raises `ToolError`, with the message for the model. A call of a tool that is not `offered` is
        wrong, and so is one that raises for a cause inside the episode.
        """
        assert self._environment is not None
        tools, method = self._workload.tools, self._environment.call_tool
        if not self._workload.defines("call_tool"):
            offered = [name for name in offered if name in tools]
        if call.name not in offered:
            raise ToolError(f"Unknown tool {call.name[:100]!r}. Available tools: {', '.join(offered) or 'none'}.")
        self._calls += 1
        try:
            if tool := tools.get(call.name):
                method = getattr(self._environment, tool.attribute)
            if self._calls in self.stalled_calls:
                raise timeout_error(self._settings.tool_timeout_seconds, "tool_timeout_seconds")
            named = labelled(method, self.position, self._calls, call.name)
            result = await (self._timed(named, **tool.check(call)) if tool else self._timed(named, call))
            return result_without_secrets(call.name, result_text(result)), not isinstance(result, str)
        except ToolRaised as error:  # A remote environment's server has already blamed the model.
            self.tool_errors.append(error.record)
            raise ToolRaised(without(str(error), self._secrets), error.record) from None
        except ToolError as error:
            raise ToolError(scrub(str(error), self._secrets)) from None
        except BaseException as error:
            if not (by_model and (mistake := tool_error_for(error, call.name, method, self._secrets))):
                raise
            self.tool_errors.append(mistake.record)
            raise mistake from error

    async def observe(self, call: ToolCall, offered: Collection[str], by_model: bool = True) -> str:
        """Run a tool call, and return what the model is shown: the result, or the error for a wrong call."""
        try:
            result, _ = await self.call(call, offered, by_model)
        except ToolError as error:
            return result_text({"error": str(error)})
        return result

    async def reply(self, response: Response) -> list[Item]:
        assert self._environment is not None
        self.has_replied = True
        if not self._workload.defines("reply"):
            return []
        return self._items(await self._timed(self._environment.reply, response))

    async def solve(self) -> None:
        assert self._environment is not None
        if not self._workload.defines("solve"):
            raise GymError(f"'{self._workload.name}' has no reference solution to run here. Choose another --agent.")
        await self._timed(self._environment.solve)

    @property
    def max_episode_seconds(self) -> float | None:
        of_run = self._settings.max_episode_seconds
        of_environment = getattr(self._environment, "max_episode_seconds", None)
        return min(of_run, of_environment) if of_run and of_environment else of_run or of_environment or None

    async def grade(self, task: Task, response: Response) -> Verdict:
        assert self._environment is not None
        seconds = self._settings.grader_timeout_seconds
        with Stage(self.timing, "grader", seconds, "grader_timeout_seconds", self._thread):
            result = await self._thread.call(self._environment.verify, task, response)
        verdict = dataclasses.replace(result) if isinstance(result, Verdict) else Verdict(result)  # Checked anew.
        if verdict.details:
            if taken := [name for name in verdict.details if name in RESERVED or name.startswith(STAMP_PREFIX)]:
                raise ValueError(f"A verdict's details cannot have the name '{taken[0]}', which rollouts use.")
            verdict.details = jsonio.loads(jsonio.dumps(verdict.details))  # As a resumed run will read them.
            verdict.details = without(verdict.details, self._secrets, is_message=True)
        verdict.components = without(verdict.components, self._secrets)
        return verdict

    async def close(self) -> None:
        """Close the environment, once. Its errors are logged, and only an interruption is raised."""
        environment, self._environment = self._environment, None
        try:
            if environment is not None and self._workload.defines("close"):
                seconds = self._settings.tool_timeout_seconds
                with Stage(self.timing, None, seconds, "tool_timeout_seconds", self._thread):
                    await self._thread.call(environment.close)
        except BaseException as error:
            if is_interruption(error):
                raise
            log.warning("close() of %s failed: %s", self._workload.name, scrub(describe(error), self._secrets))
        finally:
            self._thread.release()

    def _items(self, turn: Turn) -> list[Item]:
        return [] if turn is None else without(Request.model_validate({"input": turn}).input, self._secrets)

    async def _timed(self, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        with Stage(self.timing, "tools", self._settings.tool_timeout_seconds, "tool_timeout_seconds", self._thread):
            return await self._thread.call(method, *arguments, **keywords)


def result_text(result: Any) -> str:
    """Return a tool's result as the text that the model sees."""
    return result if isinstance(result, str) else jsonio.dumps(result).decode()


def tool_names(tools: list[dict[str, Any]] | None) -> list[str]:
    return [spec["name"] for spec in tools or () if "name" in spec]
