"""Posting rows to running servers for a trainer, which keeps the results itself."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterator, Sequence

from gym_core.config.settings import Settings
from gym_core.episode.outcomes import failure_of
from gym_core.errors import GymError, ServerFailed, did_you_mean
from gym_core.http.client import ServerAddress, ServerClient
from gym_core.nemo.blocks import AGENTS
from gym_core.nemo.head import read_directory
from gym_core.nemo.served_episode import post_row
from gym_core.nemo.translate import instance_names
from gym_core.plan.sources import addressees
from gym_core.run.scheduler import make_room_for, play_all
from gym_core.store.rows import META, Row, ServerNames, failure_fields, flat_row

RowAndReply = tuple[Row, Row]


class RolloutFailed(GymError):
    """A rollout has failed. NeMo RL prints `response_content`, and decides from `status` how often to retry."""

    status = 503
    response_content = ""


class RowSender:
    """Posts each row to the running agent that it names, and gives the replies as they arrive."""

    def __init__(self, settings: Settings, only: str | None) -> None:
        """`only` names the one server that gets every row."""
        self._directory = directory = read_directory(settings)
        self._settings = settings.model_copy(update=directory.routing)
        self._only = only
        self._agents = [
            instance_names(one, directory.instances) for one in directory.instances.values() if one.type == AGENTS
        ]
        self._known = {name: names for names in reversed(self._agents) for name in names.all()}
        self._clients: dict[str, ServerClient] = {}

    def run(
        self, rows: Sequence[Row], semaphore: asyncio.Semaphore | None, tolerant: bool
    ) -> Iterator[Awaitable[RowAndReply]]:
        """Return an awaitable for each row. Rows are routed now, and posted once the iteration begins."""
        routed = [(row, self._route(row)) for row in rows]
        for row, names in routed:  # NeMo RL reads this from the rows that it passed, before it awaits any.
            row["agent_ref"] = row.get("agent_ref") or {"type": AGENTS, "name": names.agent}
        make_room_for(len(routed), required=False)

        def results() -> Iterator[Awaitable[RowAndReply]]:
            finished: asyncio.Queue[RowAndReply | BaseException] = asyncio.Queue()
            task = asyncio.create_task(self._post_all(routed, semaphore, tolerant, finished))
            taken = 0

            async def take() -> RowAndReply:
                nonlocal taken
                result = await finished.get()
                taken += 1
                if taken == len(routed):
                    await task  # So that no connection outlives the last result.
                if isinstance(result, BaseException):
                    raise result
                return result

            try:
                yield from (take() for _ in routed)
            except GeneratorExit:  # The reader has left early.
                with contextlib.suppress(RuntimeError):
                    task.cancel()
                raise

        return results()

    def _route(self, row: Row) -> ServerNames:
        named = [self._only] if self._only else addressees(row, self._settings)
        if not named and len(self._agents) == 1:
            return self._agents[0]
        if len(named) != 1 or named[0] not in self._known:
            hint = did_you_mean(named[0], self._known) if named else ""
            listing = f" There are: {', '.join(one.agent for one in self._agents)}."
            raise GymError(f"A row's agent_ref must name one running agent, not {named or 'none'}.{hint or listing}")
        return self._known[named[0]]

    async def _post_all(
        self,
        routed: Sequence[tuple[Row, ServerNames]],
        semaphore: asyncio.Semaphore | None,
        tolerant: bool,
        finished: "asyncio.Queue[RowAndReply | BaseException]",
    ) -> None:
        async def post(row: Row, names: ServerNames) -> None:
            sent = {name: value for name, value in flat_row(row).items() if name != META}
            try:
                async with semaphore or contextlib.nullcontext():
                    finished.put_nowait(
                        (row, await post_row(self._clients[names.agent], names.environment_server_type, sent))
                    )
            except ServerFailed as error:
                failure = failure_fields(failure_of("agent", error), ())
                finished.put_nowait((row, failure) if tolerant else _for_trainer(error))
            except GymError as error:
                finished.put_nowait(_for_trainer(error))
            except Exception as error:
                finished.put_nowait(error)

        async with contextlib.AsyncExitStack() as stack:
            for names in {names for _, names in routed}:
                address = ServerAddress(names.agent, self._directory.url_for(names))
                client = self._clients[names.agent] = ServerClient(
                    address, self._settings.token, self._settings.grader_timeout_seconds
                )
                await stack.enter_async_context(client.running())
            await play_all(routed, lambda pair: post(*pair), len(routed))


def _for_trainer(cause: ServerFailed | GymError) -> RolloutFailed:
    """Return the error that a trainer gets. Its status is 503 if the server is gone or gave no usable reply."""
    error = RolloutFailed(f"A rollout failed: {cause}")
    error.response_content = str(cause)
    if isinstance(cause, ServerFailed) and cause.status and cause.status >= 400:
        error.status, error.response_content = cause.status, cause.body or ""
    return error
