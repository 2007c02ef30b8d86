"""A model behind the routes of OpenAI's two APIs and of Anthropic's. A stream is replayed from the finished reply."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from starlette.responses import Response as Text

from gym_core import jsonio
from gym_core.contracts.context import EPISODE, EpisodeId, current_episode
from gym_core.contracts.model import Model
from gym_core.episode.calls import known_secrets, request_without, response_without
from gym_core.episode.threads import Threads
from gym_core.errors import ContextOverflow, ModelError
from gym_core.gateway import chat_completions as chat, messages, responses
from gym_core.http import bodies, shapes
from gym_core.http.site import (
    MESSAGES_PATH,
    NO_SESSION,
    Call,
    Crash,
    Recent,
    Refusal,
    Route,
    Site,
    check,
    cookie_name,
    new_key,
)
from gym_core.schema.items import TOKEN_FIELDS, check_tokens
from gym_core.schema.request import Request
from gym_core.schema.response import Response

_MOST_CALLERS = 16384


class ModelRoutes:
    def __init__(self, name: str, model: Model, threads: Threads, overflow_is_error: bool = False) -> None:
        """A request that is too long gets an empty, incomplete reply, as in NeMo Gym, unless `overflow_is_error`."""
        self._name = name
        self._model = model
        self._threads = threads
        self._overflow_is_error = overflow_is_error
        self._in_episode = current_episode() is not None
        self._callers: Recent[EpisodeId] = Recent(_MOST_CALLERS)

    def site(self) -> Site:
        routes = [
            Route("/v1/responses", self._responses, "The Responses API.", bodies.Params),
            Route("/v1/chat/completions", self._completions, "The Chat Completions API.", bodies.ChatRequest),
            Route(MESSAGES_PATH, self._messages, "Anthropic's Messages API.", messages.MessagesRequest),
            Route("/v1/models", self._list, "The one model that is served."),
        ]
        return Site(self._name, routes, cookie_name("Model", self._name))

    @property
    def _model_name(self) -> str:
        return str(getattr(getattr(self._model, "config", None), "model", None) or self._name)

    async def _list(self, call: Call) -> dict[str, Any]:
        return {
            "object": "list",
            "data": [{"id": self._model_name, "object": "model", "created": 0, "owned_by": "gym"}],
        }

    async def _responses(self, call: Call) -> Any:
        params = shapes.plain_params(call.json)
        if not call.json.get("stream"):
            return shapes.full_response((await self._respond(call, params)).to_dict(), params)
        plain, names = responses.for_the_model(params)
        response = shapes.full_response((await self._respond(call, plain)).to_dict(), params)
        return _stream(map(_named, responses.to_events(responses.for_the_client(response, names))))

    async def _completions(self, call: Call) -> Any:
        completion = chat.to_completion(await self._respond(call, _with_extra_body(*chat.to_params(call.json))))
        if not call.json.get("stream"):
            return completion
        chunks = chat.to_chunks(completion, bool((call.json.get("stream_options") or {}).get("include_usage")))
        return _stream([*(b"data: " + jsonio.dumps(chunk) for chunk in chunks), b"data: [DONE]"])

    async def _messages(self, call: Call) -> Any:
        response = await self._respond(call, _with_extra_body(*messages.to_params(call.json)))
        message = messages.to_message(response, call.json)
        return _stream(map(_named, messages.to_events(message))) if call.json.get("stream") else message

    async def _respond(self, call: Call, params: dict[str, Any]) -> Response:
        request = request_of(params)
        _check_tokens(request)
        if not self._in_episode:
            # A caller that keeps its cookie stays with one replica, which has its prefix cached.
            key = call.cookie = new_key() if call.cookie == NO_SESSION else call.cookie
            identity = self._callers.put(key, self._callers.get(key) or EpisodeId(self._name, "", 0, 0))
            EPISODE.set(EPISODE.get()._replace(identity=identity))
        secrets = known_secrets()
        try:
            response: Response = await self._threads.call(self._model.respond, request_without(request, secrets))
        except ContextOverflow as error:
            if self._overflow_is_error:
                # Each client looks for its own API's words.
                words = "prompt is too long" if call.path == MESSAGES_PATH else "context_length_exceeded"
                raise Refusal(400, f"{words}: {error}", "context_length_exceeded") from None
            response = Response.of(incomplete="context_overflow")
        except Exception as error:
            if isinstance(error, ModelError) and error.status == 400 and error.body is None:  # It was never sent.
                raise Refusal.invalid(error) from None
            raise Crash.of("model", error) from None
        response.model = response.model or self._model_name
        return response_without(response, secrets)


def request_of(params: Mapping[str, Any]) -> Request:
    """Return the request in these parameters, without their choice of model and of streaming. Raises `Refusal`."""
    wanted = {name: one for name, one in params.items() if name not in ("model", "stream", "stream_options")}
    return check(Request, wanted)


def _with_extra_body(params: dict[str, Any], rest: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters with those in `rest` stored in `metadata.extra_body`."""
    if not rest:
        return params
    return params | {"metadata": params.get("metadata", {}) | {"extra_body": json.dumps(rest)}}


def _check_tokens(request: Request) -> None:
    for item in request.input:
        if any(item.get(name) is not None for name in TOKEN_FIELDS):
            try:
                check_tokens(*(item.get(name, ()) for name in TOKEN_FIELDS))
            except (ValueError, OverflowError) as error:
                raise Refusal.invalid(f"The training fields of an earlier turn are unsound. {error}") from None


def _named(event: dict[str, Any]) -> bytes:
    return b"event: %s\ndata: %s" % (event["type"].encode(), jsonio.dumps(event))


def _stream(events: Iterable[bytes]) -> Text:
    return Text(b"".join(event + b"\n\n" for event in events), media_type="text/event-stream")
