"""The contract check that an environment behaves the same behind its routes."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Mapping, Sequence

from gym_core.authoring.harness import Bench, Play
from gym_core.authoring.probes import Probe
from gym_core.contracts.model import Model
from gym_core.episode.episode import Episode
from gym_core.episode.services import SERVICES
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.http.app import App, Guard, ServerMetrics
from gym_core.http.client import ServerAddress, ServerClient
from gym_core.http.server import LOOPBACK, listen, port_of, serving, url_of
from gym_core.placement.remote import connect
from gym_core.placement.sessions import new_key
from gym_core.placement.sites import resources_site
from gym_core.schema.rollout import Rollout


def inline_and_served(bench: Bench, probes: Sequence[Probe]) -> list[tuple[Rollout, Rollout]]:
    """Each probe's rollout, played here and played over a socket."""
    name, settings = bench.selection.name, bench.plan.settings

    async def both(play: Play) -> list[tuple[Rollout, Rollout]]:
        services, threads, pairs = SERVICES.get(), Threads(), []
        assert services
        casts: dict[str, Mapping[str, Model]] = {}
        SERVICES.set(dataclasses.replace(services, casts=casts))
        with contextlib.closing(threads):
            async with _served(bench, threads) as workload:
                for probe in probes:
                    casts[name] = {**services.cast_of(name), **probe.model.roles}
                    episode = Episode(probe.line, {name: workload}, probe.model, settings, threads)
                    pairs.append((await play(probe.line, probe.model), await asyncio.create_task(episode.play())))
        return pairs

    return bench.run(both)


@contextlib.asynccontextmanager
async def _served(bench: Bench, threads: Threads) -> AsyncIterator[Workload]:
    settings, meters, token = bench.plan.settings, ServerMetrics(), new_key()
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(listen(LOOPBACK, 0, "the check"))
        site, _ = await stack.enter_async_context(resources_site(bench.plan, bench.selection, threads, meters))
        app = App({port_of(listener): site}, Guard(token), meters, settings.max_body_bytes, ())
        await stack.enter_async_context(serving(app, [listener]))
        link = ServerClient(
            ServerAddress(site.name, url_of(LOOPBACK, port_of(listener))), token, settings.grader_timeout_seconds
        )
        stack.callback(link.close)
        client, _ = await threads.call(connect, link, bench.workload.environment)
        await stack.enter_async_context(link.running())
        yield dataclasses.replace(bench.workload, environment=client, tools={}, is_remote=True)
