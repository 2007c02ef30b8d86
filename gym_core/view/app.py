"""The viewer's routes: the page's own files, and JSON for it. They are private to the page of the same release."""

import functools
import hashlib
import socket
from collections.abc import Callable, Mapping
from typing import Any, Literal

import uvicorn
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from gym_core import jsonio
from gym_core.errors import GymError, UsageError, explain
from gym_core.http.server import uvicorn_config
from gym_core.masking import environment_secrets, without
from gym_core.results.compare.pairing import PairedTask, Pairing
from gym_core.view import flips, listing
from gym_core.view.assets import assets
from gym_core.view.guard import Guard
from gym_core.view.runs import Missing, Shelf, Shown, Unready

Query = Mapping[str, str]
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


class _Flips(BaseModel):
    baseline: str
    candidate: str
    way: Literal["up", "down"] | None = None
    task: int | None = None
    """The baseline's index of a task. With it, the answer has that task and its two neighbours."""
    environment: str | None = None
    start: int = Field(0, ge=0)

    def names(self, task: PairedTask) -> bool:
        return task.baseline.task_index == self.task and self.environment in (None, task.environment)


class Api:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._paired = functools.lru_cache(maxsize=4)(self._pair)

    def runs(self, query: Query) -> Any:
        return [run.about() for run in self._shelf.look()]

    def stamp(self, query: Query) -> Any:
        """Of the runs that the query's values name, or of all."""
        runs = [self._shelf.get(name) for name in query.values()] or self._shelf.look()
        return hashlib.sha256(jsonio.dumps([(run.name, run.stamp()) for run in runs])).hexdigest()

    def overview(self, query: Query) -> Any:
        return self._run(query).overview()

    def rollouts(self, query: Query) -> Any:
        wanted = listing.Filter.model_validate(dict(query))
        with self._run(query).index(words=bool(wanted.q)) as index:
            return listing.page(index, wanted) | {"facets": listing.facets(index)}

    def rollout(self, query: Query) -> Any:
        with self._run(query).index() as index:
            if not (entry := listing.find(index, query.get("id", ""))):
                raise Missing(f"This run has no rollout {query['id']}.")
            return listing.whole(index, entry)

    def flips(self, query: Query) -> Any:
        asked = _Flips.model_validate(dict(query))
        baseline, candidate = self._shelf.get(asked.baseline), self._shelf.get(asked.candidate)
        with baseline.index():  # Before the pairing, so that a long wait shows its progress.
            pass
        pairing, totals = self._paired(baseline, candidate, baseline.stamp() + candidate.stamp())
        tasks = flips.flipped(pairing, asked.way)
        named = (at for at, task in enumerate(tasks) if asked.names(task))
        start = asked.start if asked.task is None else max(0, next(named, 0) - 1)
        shown = tasks[start : start + (listing.PAGE if asked.task is None else 3)]
        return totals | {"start": start, "total": len(tasks), "flips": flips.describe(baseline, shown)}

    def _run(self, query: Query) -> Shown:
        return self._shelf.get(query.get("run", ""))

    def _pair(self, baseline: Shown, candidate: Shown, stamp: str) -> tuple[Pairing, dict[str, Any]]:
        pairing = flips.paired(baseline, candidate)
        return pairing, flips.totals(pairing)


def build_app(shelf: Shelf, key: str | None) -> ASGIApp:
    api = Api(shelf)
    answers = (api.runs, api.stamp, api.overview, api.rollouts, api.rollout, api.flips)
    routes = [Route(f"/api/{answer.__name__}", _as_json(answer)) for answer in answers]
    for name, text in assets().items():
        file = Response(text, media_type=_TYPES[name.rpartition(".")[2]])
        routes.append(Route("/" if name == "index.html" else f"/{name}", file))
    return Guard(Starlette(routes=routes), key)


def serve(shelf: Shelf, listener: socket.socket, key: str | None) -> None:
    """Until a signal, which is then passed on to the handler that it had before."""
    config = uvicorn_config(build_app(shelf, key), timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([listener])


def _as_json(answer: Callable[[Query], Any]) -> Callable[[Request], Response]:
    secrets = environment_secrets()  # A run of another tool, or of an earlier release, may hold them.

    def endpoint(request: Request) -> Response:
        try:
            status, body = 200, answer(request.query_params)
        except Unready as unready:
            status, body = 202, {"doing": unready.doing, "share": unready.share}
        except ValidationError as error:
            status, body = 400, {"error": f"The address is wrong: {explain(error)}."}
        except (GymError, OSError) as error:
            status = 404 if isinstance(error, Missing) else 400 if isinstance(error, UsageError) else 422
            body = {"error": str(error)}
        return Response(jsonio.dumps(without(body, secrets)), status, media_type="application/json")

    return endpoint
