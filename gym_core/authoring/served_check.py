"""The contract check that an environment behaves the same behind its routes."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Mapping, Sequence

from gym_core.api.sites import resources_site
from gym_core.authoring.bench import Bench, Play
from gym_core.authoring.probes import Probe
from gym_core.contracts.model import Model
from gym_core.run.episode import Episode
from gym_core.run.services import SERVICES
from gym_core.run.threads import Threads
from gym_core.run.workload import Workload
from gym_core.schema.rollout import Rollout
from gym_core.serve.app import App
from gym_core.serve.guard import Guard
from gym_core.serve.link import Link, Origin
from gym_core.serve.meters import Meters
from gym_core.serve.ports import LOOPBACK, listen, port_of, url_of
from gym_core.serve.remote import connect
from gym_core.serve.server import serving
from gym_core.serve.sessions import new_key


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
    settings, meters, token = bench.plan.settings, Meters(), new_key()
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(listen(LOOPBACK, 0, "the check"))
        site, _ = await stack.enter_async_context(resources_site(bench.plan, bench.selection, threads, meters))
        app = App({port_of(listener): site}, Guard(token), meters, settings.max_body_bytes, ())
        await stack.enter_async_context(serving(app, [listener]))
        link = Link(Origin(site.name, url_of(LOOPBACK, port_of(listener))), token, settings.grader_timeout_seconds)
        stack.callback(link.close)
        client, _ = await threads.call(connect, link, bench.workload.environment)
        await stack.enter_async_context(link.running())
        yield dataclasses.replace(bench.workload, environment=client, tools={}, is_remote=True)
