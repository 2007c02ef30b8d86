"""A run from start to end: check the tasks, start the components, collect rollouts, and write the results."""

import asyncio
import contextlib
import dataclasses
import itertools
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from gym_core import jsonio
from gym_core.config.compose import Composed, gather, to_settings
from gym_core.config.settings import OTHER_NAME
from gym_core.contracts.context import NEXT_ITERATION, RUN, RetryCounter
from gym_core.contracts.model import Model
from gym_core.episode import outcomes
from gym_core.episode.stalls import Watchdog
from gym_core.episode.threads import Threads
from gym_core.errors import GymError, UsageError
from gym_core.masking import MASK, line_without, scrub, without
from gym_core.plan.plan import Plan, make_plan
from gym_core.registry.discovery import note_selected
from gym_core.results.aggregate import write_aggregate
from gym_core.results.summary import Summary
from gym_core.roots import Roots
from gym_core.run.budget import OUTSIDE_ROWS, check_prices
from gym_core.run.code_changes import changed_environments, code_checksum
from gym_core.run.guards import BrokenTool, FailureRate, ServedModels, check_tools, withdraw_rewards
from gym_core.run.scheduler import JobEpisode, JobResult, Playable, Scheduler, make_room_for, play_all
from gym_core.run.tally import Progress, RunInfo, Tally
from gym_core.schema.rollout import ModelCall, Rollout, with_token_lists
from gym_core.store.record import Record, now, write_status
from gym_core.store.rows import DAMAGE, META, TASK_INDEX, StoredRow, from_row
from gym_core.store.writer import FinishedRow, Job, Writer, damaged_row

if TYPE_CHECKING:
    from gym_core.registry.hooks import Hooks
    from gym_core.run.group_rewards import GroupRewards
    from gym_core.run.probes import TaskKey
    from gym_core.workers.pool import WorkerPool

log = logging.getLogger(__name__)

Value = TypeVar("Value")
Deliver = Callable[[Rollout], Awaitable[None]]
JobOrWait = Job | asyncio.Future[None]
ChooseJobs = Callable[[Iterator[Job], Writer, Tally], Awaitable[Iterator[JobOrWait]]]
"""A function that takes the jobs with no reward yet, once the stored rows are counted, and returns those to play."""

_PROGRESS_SECONDS = 0.25
_SYNC_SECONDS = 5.0


def plan_run(keywords: Mapping[str, Any], gathered: tuple[Composed, Roots] | None = None) -> Plan:
    """Check a call's keywords, load the plugins that they name, and return the plan of its run.

    `gathered` is what `gather` returns for them, if the caller has that already.
    """
    composed, roots = gathered or gather(keywords)
    settings = to_settings(composed)
    if settings.dry_run:
        raise UsageError("A run always collects rollouts, so it has no dry_run. gym env validate checks one.")
    check_prices(settings)
    if settings.pdb:
        if settings.chosen_executor or settings.no_serve:
            raise UsageError(
                "--pdb plays one episode at a time in this process. Drop --workers, --executor and --no-serve."
            )
        settings = settings.model_copy(update={"concurrency": 1})
    if settings.target:
        from gym_core.run.targets import plan_for_target

        return plan_for_target(settings, roots, composed.values)
    if settings.no_serve:
        from gym_core.nemo.no_serve import plan_for_running_servers

        return plan_for_running_servers(settings, roots, composed.values)
    plan = make_plan(settings, roots, composed.values)
    _check_model_is_used(plan, [key for key in ("model", "model_url") if keywords.get(key)])
    return plan


def _check_model_is_used(plan: Plan, given: list[str]) -> None:
    """Report a model or a URL that a call gives, but that a config's server block replaces, as it does in NeMo Gym."""
    components = plan.components
    names = dict.fromkeys(one.policy for one in components.selections if components.workloads[one.name].uses_policy)
    for name, key in itertools.product(names, given):
        if not isinstance(plan.settings.model, Model) and components.models.overrules(name, key):
            problem = (
                f"The config's block '{name}' has a {key} of its own, so the one that was given is not used. "
                f"Write ${{{OTHER_NAME[key]}}} in that block."
            )
            if plan.settings.label:  # Its results would stand under the name of another model.
                raise UsageError(problem)
            log.warning("%s", problem)


class RunStopped(GymError):
    """The run could not go on: the server refused the key or stayed down, the disk is full, or everything fails."""

    def __init__(self, message: str, summary: Summary) -> None:
        super().__init__(message)
        self.summary = summary
        """The summary of what the run had stored by then."""

    def __reduce__(self) -> tuple[type, tuple[str, Summary]]:
        return RunStopped, (str(self), self.summary)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended the run, cleanly."""

    def __init__(self, summary: Summary) -> None:
        super().__init__()
        self.summary = summary
        """The summary of what the run had stored by then."""

    def __reduce__(self) -> tuple[type, tuple[Summary]]:
        return Interrupted, (self.summary,)


class Run:
    """Carries out a plan. Await `execute` in a task of its own."""

    def __init__(
        self,
        plan: Plan,
        on_progress: Callable[[Progress], None] | None = None,
        *,
        is_training: bool = False,
        choose_jobs: ChooseJobs | None = None,
    ) -> None:
        """With `is_training`, the weights may change, and a failure is tried again to learn whether it recurs."""
        self.plan = plan
        self.summary: Summary | None = None
        """The summary is set when the run has ended, in whatever way, if it had begun to write."""
        self._components = plan.components
        self._on_progress = on_progress
        self._is_training = is_training
        self._choose_jobs = choose_jobs
        self._threads = Threads()
        self._retry_counter = RetryCounter()
        self._tally: Tally | None = None
        self._workers: WorkerPool | None = None
        self._watchdog: Watchdog | None = None
        self._groups: GroupRewards | None = None
        self._shown_failures: set[tuple[str, str | None]] = set()
        self._code = {one.name: code_checksum(plan.components, one) for one in plan.components.selections}
        self._notes: list[str] = []
        self._executor = None
        self._hooks: Hooks | None = None
        self._info: RunInfo | None = None
        self._disk_error: OSError | None = None
        self._unstored: list[FinishedRow] = []
        self._in_flight: Collection[object] = ()
        if plan.settings.pdb:
            self._on_progress = None  # The debugger needs the terminal.
            for one in plan.components.selections:
                if one.placement != "inline":
                    raise UsageError(
                        f"--pdb cannot stop in '{one.name}', whose placement is {one.placement}, not inline."
                    )
        if plan.settings.cache:
            if is_training or plan.settings.no_serve:
                cause = "In training the weights change" if is_training else "With --no-serve a server asks the model"
                raise UsageError(f"{cause}, so no reply can be reused. Leave out --cache.")
            plan.components.cached_models = {}
        if name := plan.settings.chosen_executor:
            from gym_core.workers.launch import build_executor

            self._executor = build_executor(plan, name)
        plan.components.check_ignored_health_checks()

    @contextlib.contextmanager
    def watched(self, role: str) -> Iterator[None]:
        """Have a watchdog name any plugin that freezes this process. See `Watchdog.started` for the `role`."""
        plays_here = not self._executor and any(one.placement == "inline" for one in self._components.selections)
        if not plays_here or self.plan.settings.pdb or threading.current_thread() is not threading.main_thread():
            yield
            return
        with Watchdog.started(self.plan.files.stalls, self.plan.settings.tool_timeout_seconds, role) as self._watchdog:
            yield

    async def execute(self, deliver: Deliver | None = None) -> Summary:
        """Run to the end, and give each new rollout to `deliver` once it is stored."""
        RUN.set(RUN.get()._replace(retry_counter=self._retry_counter, count_unrecorded=self._count_unrecorded))
        try:
            async with contextlib.AsyncExitStack() as stack:
                stack.enter_context(self.plan.files.claim())
                running = self._components.running(self._threads, self._materialize, plays_episodes=not self._executor)
                await stack.enter_async_context(running)
                if self._executor and self.plan.most_at_once:
                    from gym_core.workers.launch import start_workers

                    most, stalls = self.plan.most_at_once, self.plan.files.stalls
                    workers = start_workers(self.plan, self._executor, self._threads, most, stalls, self._is_training)
                    self._workers = await stack.enter_async_context(workers)
                return await self._collect(deliver)
        except OSError as error:
            raise GymError(self.plan.files.disk_problem(error)) from error
        finally:
            if self._hooks and self._info and self._tally:
                summary = self.summary or self._tally.summary("stopped", False)  # A bug has ended it.
                await self._threads.call(partial(self._hooks.call.gym_run_finished, run=self._info, summary=summary))

    def _count_unrecorded(self, environment: str, call: ModelCall) -> None:
        if self._tally:
            self._tally.budget.add_unrecorded(environment, call)

    async def _materialize(self) -> None:
        """Check every task, and write a line for each rollout to the draft of the materialized inputs."""
        plan = self.plan
        if plan.lines:
            lines = plan.lines()
        else:
            lines = self._without_secrets(plan.materializer.lines(await self._threads.call(plan.sources)))
        with plan.files.draft.open("wb") as draft:
            await for_each(map(plan.files.draft_images.extract, lines), draft.write)
        if any(one.group_rewards for one in self._components.workloads.values()):
            from gym_core.run.group_rewards import GroupRewards

            self._groups = await self._threads.call(GroupRewards, plan, self._threads)
        if plan.materializer.has_repeats:
            self._components.expect_repeats()
        make_room_for(plan.most_at_once, required=not self._executor)

    def _without_secrets(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        secrets, tasks = self._components.secrets, set()
        for line in lines:
            yield (masked := line_without(line, secrets))
            if masked is not line:
                tasks.add(jsonio.loads(masked)[TASK_INDEX])
        if tasks:
            self._notes.append(
                f"{len(tasks):,} task(s), from task {min(tasks)} on, hold the value of a secret option or variable, "
                f"and are played with {MASK} in its place. If it is no secret, give it under another name."
            )

    async def _collect(self, deliver: Deliver | None) -> Summary:
        """Open the run's files, play every missing rollout, and write the metrics and the record."""
        plan, record = self.plan, self.plan.record()
        record.code = self._code
        if not plan.new_episode:  # In a regrading, the stored run may have made the selection.
            note_selected(self._components.catalog.plugins, plan.settings.cache_dir)
        self._hooks = self._components.hooks
        tally = self._tally = Tally(plan, record, self._retry_counter)
        writer = self._writer = Writer(plan.files, tally.requested)
        may_change = self._is_training or plan.settings.allow_model_change
        self._served = ServedModels(plan, record, partial(self._save_record, record), may_change)
        is_resumed = await self._begin(writer, tally, record)
        if plan.write_extra_files:
            plan.write_extra_files()
        tally.budget.add_earlier_unrecorded(getattr(record, OUTSIDE_ROWS, []))
        tally.budget.count_open_turns(writer.open_turns())
        tally.start()
        self._write_status("running")
        if tally.scored:
            log.info("Resuming %s: %d of %d rollouts are done", plan.files.rollouts, tally.scored, tally.requested)
        try:
            with contextlib.closing(writer):
                try:
                    await self._announce_start(tally, record, is_resumed)
                    await self._schedule(writer, tally, record, deliver)
                finally:
                    if stopped := tally.budget.count_open_turns(writer.open_turns()):
                        self._notes.append(f"{stopped:,} unfinished rollout(s) keep their turns for a resume.")
                    if held := len(writer.held_positions()):
                        self._notes.append(
                            f"{held:,} graded rollout(s) are kept until a resume completes their groups."
                        )
                    writer.tidy()
            check_tools(plan, tally, outcomes.BROKEN_TOOL_TASKS_AT_END)
            with_metrics = bool(tally.scored) and not plan.settings.disable_aggregation
            if with_metrics:
                if self._hooks:
                    await self._threads.call(tally.compute_metrics, self._hooks)
                await self._threads.call(
                    write_aggregate, plan.files.metrics, tally.aggregates(await self._metrics_from_servers())
                )
            await self._threads.call(tally.conclude_health, not plan.settings.disable_aggregation)
        except (GymError, OSError) as error:
            if isinstance(error, BrokenTool):
                tally = self._tally = await self._threads.call(withdraw_rewards, error, plan, record, tally)
            if isinstance(error, OSError):
                message = self.plan.files.disk_problem(error)
            else:
                message = scrub(str(error), self._components.secrets)
            raise RunStopped(message, self._end(record, tally.summary("stopped", False))) from error
        except asyncio.CancelledError:
            self._end(record, tally.summary("interrupted", False))
            raise
        return self._end(record, tally.summary("finished", with_metrics))

    async def _announce_start(self, tally: Tally, record: Record, is_resumed: bool) -> None:
        if self._hooks:
            self._info = RunInfo(
                name=self.plan.files.run_name,
                output=self.plan.files.rollouts,
                record=record.model_dump(),
                is_resumed=is_resumed,
                progress=lambda: (self._tally or tally).progress(len(self._in_flight)),
            )
            await self._threads.call(partial(self._hooks.call.gym_run_started, run=self._info))

    async def _begin(self, writer: Writer, tally: Tally, record: Record) -> bool:
        """Put the run's files in place, and return True if it resumes an earlier start.

        A resume counts the stored rows, and regrades them if the code has changed.
        """
        plan = self.plan
        earlier = await self._resumable(writer, record) if plan.settings.resume else None
        if earlier and (changed := changed_environments(self._components, record, earlier)):
            from gym_core.run.resume_regrading import ResumeRegrading

            regrading = ResumeRegrading(plan, writer, self._threads, changed)
            if note := await regrading.run(record, earlier, self._watchdog):
                self._notes.append(note)
            plan.files.stalls.unlink(missing_ok=True)
        if earlier and self._groups:
            await self._threads.call(self._groups.reopen, writer)

        if earlier and earlier.status == "running" and plan.files.turns.exists() and not self._executor:
            log.info("The last start was killed. If a stored tool call crashes this one too, add --workers 2.")

        def add(row: StoredRow) -> None:
            tally.add(row)
            if self._groups:
                self._groups.add(row, is_held=False)
            if earlier and earlier.format_version == 1:
                self._served.add_unrecorded(row)

        rows = writer.begin(record, earlier, partial(self._add_stored_row, tally.budget.add_row))
        await for_each(rows, partial(self._add_stored_row, add))
        if self._groups:
            for row in map(writer.held_row, writer.held_positions()):
                tally.budget.add_row(row)
                self._groups.add(row, is_held=True)
        return earlier is not None

    async def _resumable(self, writer: Writer, record: Record) -> Record | None:
        """Return the record of the run to resume, if there is one. An evaluation may ask for more than that did."""
        if self.plan.lines or self._is_training:
            return writer.resumable(record)
        from gym_core.run.widening import follow_earlier_run

        has_its_rollouts = await self._threads.call(follow_earlier_run, self.plan, record)
        if self._groups:  # Tasks may have got other indices.
            self._groups = await self._threads.call(type(self._groups), self.plan, self._threads)
        return writer.resumable(record, has_its_rollouts)

    def _save_turn(self, position: int, environment: str, model: str, line: bytes) -> None:
        self._served.check_policy(environment, model)
        self._writer.add_turn(position, line)
        self._write_turns()

    async def _save_turn_with_others(self, position: int, environment: str, model: str, line: bytes) -> None:
        """Store a turn in one write with those of the other episodes whose replies have just come."""
        self._served.check_policy(environment, model)
        self._writer.add_turn(position, line)
        try:
            await NEXT_ITERATION
        finally:
            self._write_turns()

    def _write_turns(self) -> None:
        try:
            self._writer.write_turns()
        except OSError as error:
            self._disk_error = error
        self._check_disk()

    async def _store_with_others(self, finished: FinishedRow, tally: Tally) -> None:
        """Store and count a scored row, in one write with those of the other episodes that have just ended."""
        self._unstored.append(finished)
        try:
            await NEXT_ITERATION
        finally:
            batch, self._unstored = self._unstored, []
            try:
                if batch:
                    self._writer.store_scored(batch)
            except OSError as error:
                self._disk_error, batch = error, []
            for one in batch:
                tally.add(one.row)
            self._check_disk()

    def _check_disk(self) -> None:
        if self._disk_error:  # The lines of other episodes were in that write too.
            raise GymError(self.plan.files.disk_problem(self._disk_error)) from self._disk_error

    def _save_record(self, record: Record) -> None:
        if self.plan.files.is_claimed and not self.summary:
            record.write(self.plan.files.record)

    def _add_stored_row(self, add: Callable[[StoredRow], None], row: StoredRow) -> None:
        """Count a row from before a resume, and report it as damaged if it cannot be read."""
        try:
            add(row)
        except DAMAGE as error:
            raise damaged_row(self.plan.files, row, error) from error

    async def _schedule(self, writer: Writer, tally: Tally, record: Record, deliver: Deliver | None) -> None:
        """Play the missing rollouts, and store and count each as it ends."""
        plan, components, settings = self.plan, self._components, self.plan.settings
        failure_rate = FailureRate(settings.max_failure_rate)
        observe = self._hooks.observer() if self._hooks else None
        budget_error: GymError | None = None
        groups = self._groups

        def new_episode(job: Job) -> Playable[JobResult]:
            episode: JobEpisode
            if self._workers:
                episode = self._workers.episode(plan.job_for_workers(job) if plan.job_for_workers else job)
            elif plan.new_episode:
                episode = plan.new_episode(job, self._threads)
            else:
                episode = components.episode(job, self._threads, self._save_turn_with_others, self._is_training)
            # Earlier failures come first in a resume, and would stop it at the same place for ever.
            if not job.attempt:
                failure_rate.add_start(job.position, episode.task_index)
            return episode

        def checked(job: Job, result: JobResult) -> FinishedRow:
            if not isinstance(result, FinishedRow):
                result = FinishedRow(row := components.row_of(job, result), jsonio.dump_line(row))
            self._served.check_row(result.row)
            return result

        def keep(job: Job, result: JobResult) -> StoredRow:
            finished = checked(job, result)
            row, line = finished.row, finished.line
            if groups and groups.waits(row):
                writer.hold(row, line)
                tally.budget.add_row(row)
            else:
                writer.store(row, line)
                tally.add(row)
            return row

        async def finish(job: Job, result: JobResult) -> None:
            if groups or observe or deliver or result.failure:  # A stop must not come between storing and announcing.
                row = keep(job, result)
            else:
                await self._store_with_others(finished := checked(job, result), tally)
                row = finished.row
            if tally.budget.is_limited:
                tally.budget.release()
            is_held = bool(groups and groups.waits(row))
            completes_group = groups and groups.add(row, is_held)
            if not is_held:
                await announce(row, None if isinstance(result, FinishedRow) else result)
            if completes_group:
                await finish_group((row[META]["environment"], row.task_index))

        async def finish_group(key: "TaskKey") -> None:
            assert groups
            rows = await groups.final_rows(key, writer)
            for row in rows:
                writer.store(row)
                tally.add(row, is_paid=True)
            for row in rows:
                await announce(row, None)

        async def announce(row: StoredRow, rollout: Rollout | None) -> None:
            """Show a stored row to the checks that stop a run, to the observers and to the stream's reader."""
            if "tool_errors" in row[META]:
                check_tools(plan, tally, outcomes.BROKEN_TOOL_TASKS)
            if is_failure := row.is_failure:
                self._show_traceback(row)
            if observe or deliver:
                rollout = rollout or from_row(row)
                if observe:
                    observe(with_token_lists(rollout))
                if deliver:
                    await deliver(rollout)
            failure_rate.add_end(row[META]["position"], is_failure)

        def affordable(jobs: Iterator[JobOrWait]) -> Iterator[JobOrWait]:
            nonlocal budget_error
            for job in jobs:
                try:
                    while isinstance(job, Job) and (room := tally.budget.reserve()):
                        yield room
                except GymError as error:
                    budget_error = error
                    return
                yield job

        with contextlib.closing(writer.jobs()) as stored:
            missing = await self._choose_jobs(stored, writer, tally) if self._choose_jobs else stored
            jobs = tally.probes.filter(missing) if tally.probes else missing
            jobs = affordable(jobs) if tally.budget.is_limited else jobs
            if groups:  # An earlier start may have ended while it scored a group.
                await play_all(groups.held(complete_only=True), finish_group, settings.concurrency)
            scheduler = Scheduler(new_episode, finish, keep)
            self._in_flight = scheduler.playing
            alongside = [self._report(tally, scheduler), self._sync(writer, record)]
            if self._workers:
                alongside.append(self._workers.watch(self._save_turn, writer.refresh))
            if self._watchdog:
                alongside.append(self._watchdog.beat())
            await scheduler.run(jobs, min(settings.concurrency, tally.requested - tally.scored), alongside)
        if groups and not budget_error:  # A regrading does not play the rollouts that its stored run lacks.
            await play_all(groups.held(complete_only=False), finish_group, settings.concurrency)
        if self._on_progress:
            self._on_progress(tally.progress(0))
        if budget_error:
            raise budget_error

    def _show_traceback(self, failure: StoredRow) -> None:
        """Log, for `-v`, the traceback of the first failure of each type and place."""
        kind = failure.failure("type"), failure.meta.get("failure_place")
        if kind not in self._shown_failures and failure.failure("traceback"):
            self._shown_failures.add(kind)
            log.debug("%s failed:\n%s", failure.label.capitalize(), failure.failure("traceback").rstrip())

    async def _metrics_from_servers(self) -> dict[str, dict[str, Any]]:
        """Return the metrics of each environment whose server computes its own."""
        found = {}
        for name, workload in self._components.workloads.items():
            if client := getattr(workload.environment, "metrics_client", None):
                from gym_core.nemo.served_episode import metrics_from

                metrics = await metrics_from(client, self.plan.files.rollouts, name)
                found[name] = without(metrics, self._components.secrets)
        return found

    async def _report(self, tally: Tally, scheduler: Scheduler[Job, JobResult]) -> None:
        while self._on_progress:
            self._on_progress(tally.progress(len(scheduler.playing)))
            await asyncio.sleep(_PROGRESS_SECONDS)

    async def _sync(self, writer: Writer, record: Record) -> None:
        """Regularly flush and tidy the run's files, so that a power cut loses little."""
        while True:
            await asyncio.sleep(_SYNC_SECONDS)
            await self._threads.call(writer.sync)
            writer.tidy()
            if self._note_unrecorded(record):  # A thread might write the record after the run's final write.
                record.write(self.plan.files.record)
            self._write_status("running")

    def _write_status(self, status: str) -> None:
        assert self._tally
        write_status(self.plan.files.status, status, self.plan.settings.shard, self._tally.agent_statuses())

    def _note_unrecorded(self, record: Record) -> bool:
        """Put the calls that no row holds into the record, and return True if that has changed it."""
        entries = self._tally.budget.unrecorded.entries() if self._tally else []
        if is_new := entries != getattr(record, OUTSIDE_ROWS, []):
            setattr(record, OUTSIDE_ROWS, entries)
        return is_new

    def _end(self, record: Record, summary: Summary) -> Summary:
        notes = [*self._notes, *self._served.notes(), *summary.notes]
        summary = self.summary = dataclasses.replace(summary, notes=notes)
        self._note_unrecorded(record)
        ended = {"status": summary.status, "ended_at": now(), "summary": summary.to_dict()}
        with contextlib.suppress(OSError):  # On a full disk the record stays as it was, which is all a resume needs.
            record.model_copy(update=ended).write(self.plan.files.record)
            self._write_status(summary.status)
        return summary


async def for_each(values: Iterable[Value], act: Callable[[Value], object]) -> None:
    """Go through a long iterable without starving the event loop, so that it can be cancelled."""
    yield_at = 0.0
    for value in values:
        act(value)
        if time.monotonic() > yield_at:
            await asyncio.sleep(0)
            yield_at = time.monotonic() + 0.02
