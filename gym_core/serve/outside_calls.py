"""An outside program's calls of the model and of the tools: passed on to the episode, and recorded."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator
from typing import Any

from starlette.types import Receive, Scope, Send

from gym_core import jsonio
from gym_core.contracts.agent import Session
from gym_core.contracts.context import STOPWATCH
from gym_core.contracts.model import Model
from gym_core.errors import ContextOverflow, GymError, ModelError
from gym_core.run.outcomes import LimitReached
from gym_core.schema.items import ToolCall, text_of
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.serve.history import History, without_tokens
from gym_core.serve.recording import Recording
from gym_core.serve.site import Refusal

MAX_BODY_BYTES = 64 << 20
_OVER = "The episode is over."
_THE_PROGRAMS = ("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text")
"""What is asked of the model is the program's to say. How it is sampled is the run's."""


class Calls(Model):
    def __init__(self, task: Request, env: Session, model: Model) -> None:
        self.task, self.env = task, env
        self.recording = Recording()
        self.limit: str | None = None
        self.failure: Exception | None = None
        self.has_overflowed = False
        """Until the program tries again, with less."""
        self.has_given_up = False
        """The program has hung up on the model, which has not answered since that call began. It may be dead."""
        self._model = model
        self._history = History()
        self._context = contextvars.copy_context()
        self._answers = self._open = 0
        self._one_tool = asyncio.Lock()
        self._tool_calls: set[asyncio.Task[str]] = set()
        self._block: asyncio.Timeout | None = None

    @property
    def cut_short_by(self) -> str | None:
        return self.limit or ("context_overflow" if self.has_overflowed else None)

    @contextlib.asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Calls are taken during the block. One that ends the episode cancels it."""
        block = self._block = asyncio.timeout(None)
        try:
            try:
                async with block:
                    yield
            except TimeoutError:
                if not block.expired():
                    raise
            self._block = None
            if not self.failure:
                await asyncio.gather(*self._tool_calls)  # The grader must not find a tool half done.
        finally:
            self._block = None
            for task in self._tool_calls:
                task.cancel()
            await asyncio.gather(*self._tool_calls, return_exceptions=True)

    async def respond(self, request: Request) -> Response:
        if self._block and (turn := await self._ask(*self._history.restore(_sampled_as(self.task, request)))):
            return turn.model_copy(update={"output": without_tokens(turn.output)})
        # No reply comes, so that the program has no error to swallow and nothing to try again.
        return await asyncio.Future[Response]()

    async def _ask(self, request: Request, mark: bytes) -> Response | None:
        """None if this call has ended the episode."""
        self.recording.add_results(request.input)
        answers = self._answers
        self._open += 1
        try:
            turn = await self._model.respond(request)
        except ContextOverflow:
            self.has_overflowed, self.has_given_up = True, False
            raise
        except LimitReached as error:
            self.limit = str(error)
        except asyncio.CancelledError:
            self.has_given_up |= self._answers == answers
            raise
        except Exception as error:
            self._fail(error)
        else:
            self._answers += 1
            self.has_overflowed = self.has_given_up = False
            self._history.remember(mark, turn.output)
            self.recording.add_turn(request, turn)
            return turn
        finally:
            self._open -= 1
            if self.limit and not self._open:  # Those that began within the limit may still answer, or fail.
                self._end()
        return None

    async def answer_mcp(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            from gym_core.serve.mcp import answer_once
        except ImportError:
            self._fail(GymError('The agent asks for tools over MCP. Install its SDK: pip install "gym-core[mcp]"'))
            raise Refusal(503, _OVER) from None
        specs = [spec for spec in self.task.tools or () if spec["type"] == "function"]
        await answer_once(specs, self._call, MAX_BODY_BYTES, scope, receive, send)

    async def _call(self, call: ToolCall) -> str:
        """A tool that has begun runs to its end and is recorded, also if the program hangs up."""
        if not self._block:
            return _OVER
        task = asyncio.create_task(self._run_tool(call), context=self._context.copy())
        self._tool_calls.add(task)
        task.add_done_callback(self._tool_calls.discard)
        await asyncio.wait([task])
        return _OVER if task.cancelled() else task.result()

    async def _run_tool(self, call: ToolCall) -> str:
        async with self._one_tool:
            if not self._block:
                return _OVER
            if asked := self.recording.claim(call):
                call, named = ToolCall(call.name, asked.arguments, asked.call_id), {}
            else:
                named = {"name": call.name, "arguments": call.arguments}
                STOPWATCH.set(None)  # No limit on the model ends a loop of such calls, so the program's clock runs on.
            try:
                result = await self.env.call(call)
            except Exception as error:
                self._fail(error)
                return _OVER
            self.recording.items.append(result | named)
            return text_of(result["output"])

    def _fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        self._end()

    def _end(self) -> None:
        block, self._block = self._block, None
        if block:
            block.reschedule(0)


def _sampled_as(task: Request, request: Request) -> Request:
    settings = {name: value for name, value in task.to_dict().items() if name not in _THE_PROGRAMS}
    if task.max_output_tokens and request.max_output_tokens:
        settings["max_output_tokens"] = min(task.max_output_tokens, request.max_output_tokens)
    if task.metadata and request.metadata:
        settings["metadata"] = request.metadata | task.metadata
        if "extra_body" in task.metadata and "extra_body" in request.metadata:  # The run's seed, the program's stop.
            merged = _object(request.metadata["extra_body"]) | _object(task.metadata["extra_body"])
            settings["metadata"]["extra_body"] = jsonio.dumps(merged).decode()
    return request.model_copy(update=settings)


def _object(value: Any) -> dict[str, Any]:
    try:
        return dict(jsonio.loads(value) if isinstance(value, str) else value)
    except (ValueError, TypeError):
        raise ModelError("metadata.extra_body should be a string that holds a JSON object.", status=400) from None
