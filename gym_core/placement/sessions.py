"""The open sessions of a served environment. Each is one episode's instance, under an id that cannot be guessed."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gym_core.config.settings import Settings
from gym_core.contracts.context import EPISODE, EpisodeId, Places, PlaceUsage
from gym_core.episode.environment_runner import EnvironmentRunner, tool_names
from gym_core.episode.outcomes import is_interruption
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import ToolError
from gym_core.http.client import FULL
from gym_core.http.site import Crash, Recent, Refusal, new_key
from gym_core.placement.remote_stub import Traits
from gym_core.schema.items import Item
from gym_core.schema.task import Task
from gym_core.store.rows import META, PARAMS, ROLLOUT_INDEX, TASK_INDEX, task_id

log = logging.getLogger(__name__)

_LEAST_PATIENCE_SECONDS = 20.0
_PATIENCE_PER_PAUSE = 4
_PATIENCE_BESIDE_OTHERS = 10
_WARNING_SECONDS = 60


@dataclass(eq=False, slots=True)
class Session:
    """One episode's instance of the environment, and what the server tracks about its use."""

    runner: EnvironmentRunner
    identity: EpisodeId
    task: Task | None
    """The task, or None if the session was opened without a row. `/verify` then brings the row."""
    place_usage: PlaceUsage
    fingerprint: Mapping[str, int] = field(default_factory=dict)
    """A hash of each field of the row that the session was opened with."""
    id: str = field(default_factory=new_key)
    opening: list[Item] = field(default_factory=list)
    transcript: list[Item] = field(default_factory=list)
    """The conversation so far. Only `/step` keeps it, since it is sent one turn at a time."""
    crash: Crash | None = None
    used_at: float = field(default_factory=time.monotonic)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_spare: bool = False
    """True if its client has opened another session or never sent a task. It is closed first at the limit."""

    def offers(self, *asked: str) -> list[str]:
        """Return the tools that may be called. A NeMo Gym server lists none, so any that is `asked` for may exist."""
        return tool_names(self.runner.tools) or list(asked)


class Sessions:
    """Opens, finds and closes one environment's sessions, and evicts idle ones when new episodes need their places."""

    def __init__(self, workload: Workload, settings: Settings, threads: Threads) -> None:
        self.workload = workload
        self.traits = Traits.of(workload)
        self.settings = settings
        self.threads = threads
        self._open: dict[str, Session] = {}
        self._episodes = 0
        self._closing: set[asyncio.Task[None]] = set()
        self._places: set[Places] = set()
        self._pauses: deque[float] = deque(maxlen=1024)
        """The latest times that clients have taken between two calls of a session."""
        self._evicted: Recent[tuple[float, str]] = Recent(min(settings.max_sessions, 1 << 16))
        """For each evicted session, when it was last used and the setting whose limit evicted it."""
        self._stalled_at = -math.inf
        self._warned_at: dict[str, float] = {}

    def count(self) -> int:
        return len(self._open) + self._episodes

    def find(self, key: str) -> Session | None:
        return self._open.get(key)

    def get(self, key: str) -> Session:
        if evicted := self._evicted.get(key):
            if evicted[0] < math.inf:  # Its client was only slow, so the others get more time.
                self._pauses.append(time.monotonic() - evicted[0])
                self._evicted.put(key, (math.inf, evicted[1]))
            raise Refusal(
                410,
                "This session was closed while idle, because other episodes waited for its place. Its episode has no "
                f"reward. Run fewer at once, or raise +{evicted[1]} or +session_idle_seconds.",
            )
        if key not in self._open:
            raise Refusal(410, "There is no such session. It was verified or closed, or it expired while idle.")
        return self._open[key]

    def shortage(self) -> str | None:
        """Return why a new episode would be refused or have to wait, or None if there is room for it."""
        limits = [(one.count, one.setting, self._holders(one)) for one in self._places if one.is_full]
        if self.count() >= self.settings.max_sessions and not self._spare():
            limits.append((self.settings.max_sessions, "max_sessions", list(self._open.values())))
        for count, setting, holders in limits:
            if not self._abandoned(holders, count):
                return f"All {count:,} places for episodes are taken; +{setting} sets their number."
        return None

    async def open(self, row: Mapping[str, Any] | None) -> Session:
        """Open a session for a materialized row, and set up its environment."""
        if self.workload.is_framework:
            raise Refusal(409, "This environment calls the model itself, so it has no sessions. Play it through /run.")
        self._check_room()
        workload, known = self.workload, row or {}
        indices = known.get(TASK_INDEX, 0), known.get(ROLLOUT_INDEX, 0)
        try:
            task = None if row is None else workload.task(row)
        except ValueError as error:
            raise Refusal.invalid(error) from None
        meta = known[META] if isinstance(known.get(META), dict) else {}
        identity = EpisodeId(workload.name, str(meta.get("task_id") or task_id(known)), *indices)
        runner = EnvironmentRunner(workload, self.settings, self.threads)
        session = Session(runner, identity, task, PlaceUsage(self._places))
        self._open[session.id] = session
        try:
            async with self.use(session, "setup"):
                session.opening = await session.runner.set_up(task or _no_task(workload))
        except Exception:
            await self.close(session)
            raise
        return session

    async def open_bare(self, is_graded: bool = True) -> Session:
        """Open a session for a caller that has sent no task."""
        is_allowed = not is_graded and getattr(self.workload.environment, "plays_without_task", False)
        if "setup" in self.traits.methods and not is_allowed:
            raise Refusal(409, "This environment needs its task first. Post it to /seed_session, and keep the cookie.")
        session = await self.open(None)
        session.is_spare = True
        return session

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        """Count an episode that this server plays from start to end against the limit on sessions."""
        self._check_room()
        EPISODE.set(EPISODE.get()._replace(place_usage=PlaceUsage(self._places)))
        self._episodes += 1
        try:
            yield
        finally:
            self._episodes -= 1

    def _check_room(self) -> None:
        if self.count() < (most := self.settings.max_sessions):
            return
        spare = self._spare()
        for session in sorted(spare, key=lambda one: one.used_at)[: 1 + most // 16]:
            self._begin_closing(session)
        if not spare and not self._evict(self._abandoned(self._open.values(), most)[:1], "max_sessions"):
            raise Refusal(FULL, f"{most:,} sessions are open, which is the limit; +max_sessions sets it.")

    def _spare(self) -> list[Session]:
        return [one for one in self._open.values() if one.is_spare and not one.lock.locked()]

    def _holders(self, places: Places) -> list[Session]:
        return [one for one in self._open.values() if places in one.place_usage.held]

    def _abandoned(self, holders: Collection[Session], places: int) -> list[Session]:
        """Return the holders of a full set of places whose clients have probably gone, the longest idle first.

        A slow model also leaves its session idle. So the idle time that is tolerated, `patience`, grows with the pauses
        that clients have made, and it is far longer while any holder is still in use.
        """
        now, longest = time.monotonic(), max(self._pauses, default=0.0)
        patience = max(_LEAST_PATIENCE_SECONDS, self.settings.session_idle_seconds / 180, _PATIENCE_PER_PAUSE * longest)
        idle = [one for one in holders if not one.lock.locked() and now - one.used_at >= patience]
        if len(idle) >= places:
            self._stalled_at = now
        limit = max(self._stalled_at - patience, now - _PATIENCE_BESIDE_OTHERS * patience)
        return sorted((one for one in idle if one.used_at <= limit), key=lambda one: one.used_at)

    def _evict(self, sessions: list[Session], setting: str) -> bool:
        """Close these sessions to make room, and return True if there were any."""
        for session in sessions:
            self._evicted.put(session.id, (session.used_at, setting))
            self._begin_closing(session)
        if sessions:
            self._warn("closes idle sessions, since new episodes need their places", setting)
        return bool(sessions)

    def _warn(self, what: str, setting: str) -> None:
        if time.monotonic() - self._warned_at.get(what, -math.inf) > _WARNING_SECONDS:
            self._warned_at[what] = time.monotonic()
            log.warning("'%s' %s; +%s sets their number.", self.workload.names.resources, what, setting)

    @contextlib.asynccontextmanager
    async def use(self, session: Session, stage: str) -> AsyncIterator[None]:
        """Lock a session for one call. After a crash every later call fails too, so a crash never ends in a reward."""
        async with session.lock:
            self.get(session.id)
            if session.crash:
                raise session.crash
            EPISODE.set(EPISODE.get()._replace(identity=session.identity, place_usage=session.place_usage))
            self._pauses.append(time.monotonic() - session.used_at)
            try:
                yield
            except BaseException as error:
                if isinstance(error, Refusal) or (stage == "tool" and isinstance(error, ToolError)):
                    raise
                if is_interruption(error):  # Stopped halfway, its state is unknown.
                    self._begin_closing(session)
                    raise
                session.crash = error if isinstance(error, Crash) else Crash.of(stage, error)
                raise session.crash from None
            finally:
                session.used_at = time.monotonic()

    async def close(self, session: Session) -> None:
        if task := self._begin_closing(session):
            await asyncio.shield(task)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Expire idle sessions, and at the end close all."""
        sweeper = asyncio.create_task(self._sweep())
        try:
            yield
        finally:
            sweeper.cancel()
            for session in list(self._open.values()):
                self._begin_closing(session)
            await asyncio.gather(sweeper, *self._closing, return_exceptions=True)

    def _begin_closing(self, session: Session) -> "asyncio.Task[None] | None":
        """Close a session in a task of its own, which finishes even if the request is cancelled."""
        if not self._open.pop(session.id, None):
            return None

        async def close() -> None:
            async with session.lock:
                EPISODE.set(EPISODE.get()._replace(identity=session.identity))
                await session.runner.close()

        task = asyncio.create_task(close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task

    async def _sweep(self) -> None:
        idle = self.settings.session_idle_seconds
        while True:
            await asyncio.sleep(min(idle / 4, 1))
            for places in [one for one in self._places if one.waiters and idle < math.inf]:
                wanted = max(0, places.waiters - len(self._closing))
                if not self._evict(self._abandoned(self._holders(places), places.count)[:wanted], places.setting):
                    self._warn("makes episodes wait, since all places are taken", places.setting)
            limit = time.monotonic() - idle
            for session in [one for one in self._open.values() if one.used_at < limit and not one.lock.locked()]:
                self._begin_closing(session)


def _no_task(workload: Workload) -> Task:
    return workload.task({PARAMS: {"input": []}}) if workload.is_remote else Task()
