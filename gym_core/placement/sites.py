"""One environment of a lineup, behind its routes."""

import contextlib
import importlib.util
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from gym_core.config.settings import Settings
from gym_core.datasets.materialize import Materializer
from gym_core.episode.threads import Threads
from gym_core.errors import GymError
from gym_core.http.app import COMMON_PATHS, ServerMetrics
from gym_core.http.site import Site
from gym_core.nemo.resources_routes import Resources
from gym_core.nemo.step_routes import Stepping
from gym_core.placement.routes import Native
from gym_core.placement.sessions import Sessions
from gym_core.plan import sources
from gym_core.plan.components import Lineup
from gym_core.plan.environments import Selection


def wants_mcp(lineup: Lineup, selection: Selection) -> bool:
    wanted = lineup.settings.expose_tools_over_mcp or bool(selection.wiring and selection.wiring.has_mcp)
    if wanted and not importlib.util.find_spec("mcp"):
        raise GymError('Offering tools over MCP needs its SDK. Install it with: pip install "gym-core[mcp]"')
    return wanted


@contextlib.asynccontextmanager
async def resources_site(
    lineup: Lineup, selection: Selection, threads: Threads, meters: ServerMetrics
) -> AsyncIterator[tuple[Site, Resources]]:
    """Its sessions are closed at the end."""
    settings, workload = lineup.settings, lineup.workloads[selection.name]
    sessions = Sessions(workload, settings, threads)
    meters.sessions.labels(workload.names.resources).set_function(sessions.count)
    # Sampling settings and repeats are the collector's to apply.
    materializer, destination = Materializer(Settings.model_construct(), None), sources.destination(selection, workload)

    def generate(split: str) -> list[Any]:
        if split not in sources.SPLITS:
            raise ValueError(f"'split' should be one of {', '.join(sources.SPLITS)}")
        return [row for _, row in sources.generated(workload, split)]

    resources = Resources(
        sessions,
        lambda row: materializer.materialize(row, destination),
        selection.metrics(settings),
        wants_mcp(lineup, selection),
    )
    # Tools come first, so that one with the name of a route does not take its place.
    routes = [*resources.tool_routes(), *resources.routes(), *Stepping(resources).routes()]
    routes += Native(resources, generate).routes()
    site = Site(resources.name, routes, resources.cookie, resources.other_tools(), shortage=sessions.shortage)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(sessions.running())
        if resources.has_mcp:
            from gym_core.placement.mcp import McpTools

            site.mounts["/mcp"] = tools = McpTools(resources)
            await stack.enter_async_context(tools.running())
        yield site, resources


def unreachable_tools(resources: Resources, site: Site) -> str:
    """The tools whose paths are taken by other routes."""
    paths = Counter([*(route.path for route in site.routes), *COMMON_PATHS, *site.mounts])
    return ", ".join(route.path[1:] for route in resources.tool_routes() if paths[route.path] > 1)
