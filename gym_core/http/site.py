"""What one port offers: a table of routes, and the ways in which a handler refuses or fails."""

import re
import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.types import ASGIApp

from gym_core.episode.outcomes import failure_of
from gym_core.errors import GymError
from gym_core.schema.rollout import Failure
from gym_core.schema.task import NO_SUCH_FIELD

Checked = TypeVar("Checked", bound=BaseModel)
Value = TypeVar("Value")

MESSAGES_PATH = "/v1/messages"
NO_SESSION = "none"
"""The cookie of a client that has no session. NeMo Gym's clients expect one in every reply."""


class Refusal(Exception):
    """Raised by a handler when the request is at fault. The reply is `{"detail": ...}`."""

    def __init__(self, status: int, detail: Any, code: str | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.code = code
        """OpenAI's name for the cause."""

    @classmethod
    def invalid(cls, reason: object) -> "Refusal":
        return cls(422, [{"type": "value_error", "loc": ["body"], "msg": str(reason)}])


class Crash(Exception):
    """Raised by a handler when an environment, a model or an agent is at fault."""

    def __init__(self, failure: Failure, stops_the_run: bool = False) -> None:
        super().__init__(f"{failure.stage}: {failure.type}: {failure.message}")
        self.failure = failure
        self.stops_the_run = stops_the_run

    @classmethod
    def of(cls, stage: str, error: BaseException) -> "Crash":
        return cls(failure_of(stage, error), isinstance(error, GymError))

    @property
    def is_bad_row(self) -> bool:
        """True if the task lacks a field. An environment with no task schema finds that out only during an episode."""
        return self.failure.type == "AttributeError" and self.failure.message.startswith(NO_SUCH_FIELD)


@dataclass(slots=True)
class Call:
    """One request, as a handler sees it."""

    request: Request
    path: str
    json: Any = None
    cookie: str = NO_SESSION
    """The value of the site's cookie. What a handler leaves here goes into the reply, also into a refusal."""
    seconds: float = 0.0
    """The time spent working on the request, which the caller should not count as waiting."""


@dataclass(frozen=True)
class Route:
    path: str
    handler: Callable[[Call], Awaitable[Any]]
    """Returns JSON values, or a Starlette response."""
    summary: str
    body: type[BaseModel] | None = None
    """The model of the request's body. A route with one takes POST, and a route without takes GET."""
    schema: dict[str, Any] | None = None
    """The body's schema for OpenAPI, where the handler checks more than `body` says."""


@dataclass
class Site:
    """The routes that are served on one port."""

    name: str
    routes: Sequence[Route]
    cookie: str | None = None
    other_tools: Route | None = None
    """Takes a POST to any path that no route has."""
    mounts: dict[str, ASGIApp] = field(default_factory=dict)
    is_ready: Callable[[], bool] = lambda: True
    shortage: Callable[[], str | None] = lambda: None
    """Says why a new episode would have to wait, for `/readyz`."""


def check(model: type[Checked], value: Any) -> Checked:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        findings = error.errors(include_url=False, include_context=False, include_input=False)[:20]
        raise Refusal(422, [{**one, "loc": ["body", *one["loc"]]} for one in findings]) from None


def cookie_name(class_name: str, instance: str) -> str:
    return re.sub(r"[^\w.-]", "_", f"{class_name}___{instance}", flags=re.ASCII)


def new_key() -> str:
    return secrets.token_urlsafe(24)


class Recent(Generic[Value]):
    """A mapping that forgets its oldest keys."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[str, Value] = OrderedDict()

    def get(self, key: str) -> Value | None:
        return self._values.get(key)

    def forget(self, key: str) -> None:
        self._values.pop(key, None)

    def put(self, key: str, value: Value) -> Value:
        self._values[key] = value
        self._values.move_to_end(key)
        if len(self._values) > self._size:
            self._values.popitem(last=False)
        return value
