"""The models and the sandbox that a run offers to its episodes, and the recording and masking of model calls."""

import asyncio
import contextlib
import inspect
import itertools
import logging
import operator
import re
import time
import zlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gym_core import jsonio
from gym_core.contracts.context import EPISODE, RUN, STOPWATCH, Stopwatch, waiting
from gym_core.contracts.model import Model
from gym_core.contracts.sandbox import Limits, Machine, Sandbox, Workspace, admitted
from gym_core.errors import ContextOverflow, GymError, ModelError
from gym_core.masking import MASK, without
from gym_core.schema.items import Item
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import POLICY, ModelCall

log = logging.getLogger(__name__)

SANDBOX = "sandbox"
"""The only entry of an environment's `needs` that is not a model's role."""
REUSED = "_gym_reused_seconds"
"""The field in which the cache of replies says how long a response first took. `answered_call` removes it."""


@dataclass(slots=True)
class OtherAnswers:
    """The answers of the models that an environment asks during an episode, such as a simulated user.

    A replay gets the same ones again, so that the policy's stored turns still fit.
    """

    stored: dict[int, list[tuple[ModelCall, Response]]] = field(default_factory=dict)
    """The answers from earlier attempts, by the checksum of the role and the request."""
    new: list[tuple[int, ModelCall, Response]] = field(default_factory=list)


@dataclass(frozen=True)
class Services:
    """The models and the sandbox that a run's environments and agents may use, and the run's secrets."""

    models: Mapping[str, Model] = field(default_factory=dict)
    """The models by role, or by the name of their instance in a config."""
    sandbox: Sandbox | None = None
    roles: Mapping[str, Mapping[str, Model]] = field(default_factory=dict)
    """The model in each role, by environment, since a config may give each environment its own."""
    is_sandbox_chosen: bool = True
    """False if the sandbox is the default one, which neither the user nor a target's checks have chosen."""
    secrets: Collection[str] = ()
    """The run's secrets, which are masked in all that environments and models say."""
    masked_tools: set[str] = field(default_factory=set)
    """The tools that have returned a secret, of which the user has been warned."""

    def models_of(self, environment: str) -> Mapping[str, Model]:
        """Return an environment's model for each role, wrapped so that its calls are recorded."""
        models = {**self.models, **self.roles.get(environment, {})}
        return {role: RecordedModel(model, role, environment, self.secrets) for role, model in models.items()}

    def player_model(self, environment: str, player: str) -> Model:
        """Return the model that the run names for a player. The episode records its calls, as it does the policy's."""
        model = self.roles[environment][player]
        return model._model if isinstance(model, RecordedModel) else model


def model_for(role: str) -> Model:
    """Return the run's model for a role, such as `judge`. The environment must name the role in its `needs`."""
    if not has_model(role):
        raise GymError(f"There is no {role} model in this run. Give the environment: needs = ('{role}',)")
    return _models_by_role()[role]


def has_model(role: str) -> bool:
    """Return True if the run has a model for one of the environment's `optional_models`."""
    return role in _models_by_role()


def _models_by_role() -> Mapping[str, Model]:
    services, episode = RUN.get().services or Services(), EPISODE.get().identity
    return services.models_of(episode.environment if episode else "")


@contextlib.asynccontextmanager
async def open_workspace(limits: Limits | None = None) -> AsyncIterator[Workspace]:
    """Open a workspace in the run's sandbox. The environment must have `sandbox` in its `needs`."""
    services = RUN.get().services
    if services is None or services.sandbox is None:
        raise GymError(f"There is no sandbox in this run. Give the environment: needs = ('{SANDBOX}',)")
    has_dockerfile = isinstance(limits, Machine) and limits.context and services.sandbox.replaces_image(limits)
    if has_dockerfile and not services.is_sandbox_chosen:
        raise GymError(
            "The default sandbox would replace this task's image with this machine's programs, and so could make it "
            "impossible. Choose --sandbox docker, podman or apptainer, or accept that with --sandbox bubblewrap."
        )
    async with admitted(services.sandbox, limits or Limits()) as workspace:
        yield workspace


class RecordedModel(Model):
    """A model in a role, such as the judge, whose calls are recorded. Other attributes are the wrapped model's."""

    def __init__(self, model: Model, role: str, environment: str, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._model: Model = model._model if isinstance(model, RecordedModel) else model
        self._role = role
        self._environment = environment

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def respond(self, request: Request) -> Response:
        if getattr(STOPWATCH.get(), "account", None) != "tools":
            return (await self._respond(request))[1]  # Only a call that the policy can observe needs replaying.
        answers = EPISODE.get().other_answers or OtherAnswers()
        said = [item.get("content", item.get("output")) for item in request.input]
        key = zlib.crc32(jsonio.dumps([self._role, request.instructions, said]))
        if answers.stored.get(key):
            call, response = answers.stored[key].pop(0)
            self._record(call)
            return response
        with waiting():  # A tool's deadline is scored, so it must not count the time of a model server.
            outer = STOPWATCH.set(Stopwatch())
            try:
                call, response = await self._respond(request)
            finally:
                STOPWATCH.reset(outer)
        answers.new.append((key, call, response.model_copy(deep=True)))
        return response

    async def _respond(self, request: Request) -> tuple[ModelCall, Response]:
        request, started = request_without(request, self._secrets), time.monotonic()
        try:
            response = await ask_model(self._model, request)
            if not isinstance(response, Response):
                raise TypeError(f"A model's respond must return a Response, not {type(response).__name__}.")
        except BaseException as error:
            self._record(unanswered_call(self._role, started, error))
            if isinstance(error, GymError):
                raise GymError(f"The {self._role} cannot go on. {with_flags_of(self._role, str(error))}") from error
            raise
        response = response_without(response, self._secrets)
        self._record(call := answered_call(self._role, started, response))
        return call, response

    def _record(self, call: ModelCall) -> None:
        call.items = None  # Whatever the role is called, its output is not in the transcript.
        if (calls := EPISODE.get().calls) is None:
            count_unrecorded_calls(self._environment, [call])
        else:
            calls.append(call)


async def ask_model(model: Model, request: Request) -> Response:
    """Return what a model's `respond` gives, without checking its type. A plain `def` runs in a thread."""
    respond: Callable[[Request], Any] = model.respond
    result = respond(request) if inspect.iscoroutinefunction(respond) else await asyncio.to_thread(respond, request)
    response: Response = await result if inspect.isawaitable(result) else result
    return response


def answered_call(role: str, started: float, response: Response) -> ModelCall:
    """Return the record of a model call that got a response. `started` is a reading of `time.monotonic`."""
    call = ModelCall(role, _since(started))
    if response.incomplete_details or response.status == "incomplete":
        call.ended = str((response.incomplete_details or {}).get("reason") or "incomplete")
    if usage := response.usage:
        call.input_tokens, call.output_tokens = usage.input_tokens, usage.output_tokens
        if (details := usage.input_tokens_details) and (count := details.get("cached_tokens")):
            call.cached_tokens = _count(count)
        if details and (count := details.get("cache_write_tokens")):
            call.cache_write_tokens = _count(count)
        if (details := usage.output_tokens_details) and (count := details.get("reasoning_tokens")):
            call.reasoning_tokens = _count(count)
    if (extra := response.__pydantic_extra__) and REUSED in extra:
        call.reused, call.seconds = True, extra.pop(REUSED)
    if role == POLICY:
        call.items = len(response.output)
    else:
        call.model = served_name(response.model, response.__pydantic_extra__) or None
    return call


def unanswered_call(role: str, started: float, error: BaseException) -> ModelCall:
    """Return the record of a model call that raised."""
    ended = "failed" if isinstance(error, Exception) else "cancelled"
    call = ModelCall(role, _since(started), "context_overflow" if isinstance(error, ContextOverflow) else ended)
    call.http_status = error.status if isinstance(error, ModelError) else None
    call.items = 0 if role == POLICY else None
    return call


def count_unrecorded_calls(environment: str, calls: list[ModelCall]) -> None:
    """Add these calls to the run's spending, although no stored row will hold them."""
    if count := RUN.get().count_unrecorded:
        for call in calls:
            count(environment, call)


def served_name(name: str, fields: Mapping[str, Any] | None) -> str:
    """Return the name of the model that answered, with the response's `weights` field if it has one."""
    if not (fields and (weights := fields.get("weights"))):
        return name
    return f"{name} ({weights})" if name else str(weights)


def with_flags_of(role: str, message: str) -> str:
    """Return a model type's message with the flags of this role in place of the policy's."""
    if role == "judge":
        message = re.sub(r"--model-(url|api-key)", r"--judge-\1", message)
        message = re.sub(r"--model\b(?!-)", "--judge-model", message)
    message = re.sub(r"--model(-[a-z-]+)?\b", lambda flag: f"+model{(flag[1] or '').replace('-', '_')}", message)
    return re.sub(r"\+model(?!s\.)", f"+models.{role}.model", message)


def known_secrets() -> Collection[str]:
    services = RUN.get().services
    return services.secrets if services else ()


def request_without(request: Request, secrets: Collection[str], checked: Sequence[Item] = ()) -> Request:
    """Return a request with no secret in what its model reads. The `checked` items are known to hold none."""
    if not secrets:
        return request
    known = len(checked)
    if request.input[:known] != checked:  # This is quick, since the lists nearly always hold the very same items.
        known = sum(itertools.takewhile(bool, map(operator.is_, request.input, checked)))
    fields = {"input": request.input[known:], "instructions": request.instructions, "tools": request.tools}
    if (masked := without(fields, secrets)) is fields:
        return request
    return request.model_copy(update=masked | {"input": request.input[:known] + masked["input"]})


def response_without(response: Response, secrets: Collection[str]) -> Response:
    """Return a response with no secret in it, as when a server repeats the key that it was sent."""
    if not secrets or (masked := without(fields := response.to_dict(), secrets)) is fields:
        return response
    return Response(**masked)


def result_without_secrets(tool: str, result: str) -> str:
    """Return a tool's result with the run's secrets masked. The user is told once, since a reward may depend on it."""
    if not (services := RUN.get().services) or (masked := without(result, services.secrets)) == result:
        return result
    if tool not in services.masked_tools:
        services.masked_tools.add(tool)
        log.warning("The tool '%s' has returned a secret of this run. The model is shown %s in its place.", tool, MASK)
    return str(masked)


def _since(started: float) -> float:
    return int((time.monotonic() - started) * 10_000) / 10_000  # Fewer digits to store. round() is slower.


def _count(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None
