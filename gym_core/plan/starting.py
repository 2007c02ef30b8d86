"""From keywords to a plan, and from a plan to running components."""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from gym_core.config.check import to_settings
from gym_core.config.settings import Settings
from gym_core.episode.killable import POOL, Pool
from gym_core.episode.threads import Threads
from gym_core.errors import GymError, UsageError, describe
from gym_core.masking import scrub
from gym_core.plan.components import Lineup
from gym_core.plan.configuration import gather
from gym_core.plan.plan import Plan
from gym_core.run.budget import check_prices

log = logging.getLogger(__name__)


def make_plan(keywords: Mapping[str, Any]) -> Plan:
    composed, roots = gather(keywords)
    settings = to_settings(composed)
    if settings.dry_run:
        raise UsageError("A run always collects rollouts, so it has no dry_run. gym env validate checks one.")
    check_prices(settings)
    return kind_of_plan(settings)(settings, roots, composed.values)


def kind_of_plan(settings: Settings) -> type[Plan]:
    if settings.target:
        from gym_core.plan.targets import TargetPlan

        return TargetPlan
    if settings.no_serve:
        from gym_core.nemo.no_serve import ServedPlan

        return ServedPlan
    return Plan


@contextlib.asynccontextmanager
async def running(plan: Lineup, threads: Threads) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """In the block the tasks can be checked. What it yields starts the slow rest, for episodes that this task makes."""
    pool = Pool()
    POOL.set(pool)
    async with contextlib.AsyncExitStack() as stack:

        async def start() -> None:
            await threads.call(plan.place)
            await stack.enter_async_context(plan.running(plan.services, threads))
            stack.push_async_callback(_close_model, plan, threads)
            await _start_model(plan, threads)

        stack.callback(threads.close)
        stack.push_async_callback(pool.close)
        stack.push_async_callback(threads.call, plan.close)
        await threads.call(plan.place, False)
        yield start


async def _start_model(plan: Lineup, threads: Threads) -> None:
    try:
        await threads.call(plan.model.start)
    except GymError:
        raise
    except Exception as error:
        cause = scrub(describe(error), plan.secrets)
        raise GymError(f"The model type '{plan.model_type}' failed to start: {cause}") from error


async def _close_model(plan: Lineup, threads: Threads) -> None:
    try:
        await threads.call(plan.model.close)
    except Exception as error:
        log.warning("close() of the model failed: %s", scrub(describe(error), plan.secrets))
