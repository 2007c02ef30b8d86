"""Grading a resumed run's stored rollouts again, because its environment's code has changed."""

import asyncio
import contextlib
import functools
import itertools
import shlex
import shutil
from array import array
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from gym_core.episode.regrading import RegradeEpisode
from gym_core.episode.stalls import Watchdog
from gym_core.episode.threads import Threads
from gym_core.errors import GymError
from gym_core.files import replacing
from gym_core.plan.plan import Plan
from gym_core.run.scheduler import Scheduler
from gym_core.schema.rollout import Rollout
from gym_core.store.files import Journal, recover
from gym_core.store.record import Record, now
from gym_core.store.rows import DAMAGE, META, StoredRow, from_row, response_as_graded, verdict_of
from gym_core.store.writer import START_AGAIN_HINT, Job, Writer, damaged_row


class ResumeRegrading:
    """Grades a run's stored rollouts again, in place. The files change only once every rollout has been regraded."""

    def __init__(self, plan: Plan, writer: Writer, threads: Threads, changed: Collection[str]) -> None:
        self._plan, self._writer, self._threads, self._changed = plan, writer, threads, changed
        self._files = plan.files
        self._rows: dict[int, StoredRow] = {}
        """The stored rows that are being regraded, by position."""
        self._failures: list[bytes] = []
        self._is_final = bytearray(plan.materializer.requested.total())
        self._regraded = self._moved = 0

    async def run(self, record: Record, earlier: Record, watchdog: Watchdog | None) -> str | None:
        """Regrade, note it in `record`, and return a sentence that says what moved. Raises `GymError` to refuse."""
        # If the record holds only what the user has just given, reverifying it needs no further consent.
        is_as_given = record.settings | {"resume": True} == earlier.settings | {"resume": True}
        self._trust = " --trust-run" if is_as_given else ""
        files, names = self._files, ", ".join(f"'{name}'" for name in self._changed)
        if not (stored := [file for file in (files.rollouts, files.waiting) if file.exists() and file.stat().st_size]):
            return None
        with contextlib.ExitStack() as stack:
            for file in stored:
                output, inputs = stack.enter_context(replacing(file)), stack.enter_context(files.draft.open("rb"))
                scheduler = Scheduler[Job, Rollout](self._episode, functools.partial(self._store, output))
                jobs = self._jobs(file, inputs, output.write)
                await scheduler.run(jobs, self._plan.most_at_once, [watchdog.beat()] if watchdog else [])
            if self._moved:
                kept = files.new_previous_folder() / files.rollouts.name
                await asyncio.to_thread(shutil.copyfile, files.rollouts, kept)
                if files.images.exists():
                    await asyncio.to_thread(shutil.copyfile, files.images, kept.with_name(files.images.name))
            with contextlib.closing(Journal(files.failures)) as failures:
                for line in self._failures:
                    failures.append(line)
        counts = {"regraded": self._regraded, "moved": self._moved}
        record.regrades.append({"at": now(), "versions_before": earlier.versions, "code_before": earlier.code} | counts)
        where = f" The earlier rows are in {kept}." if self._moved else ""
        return (
            f"The code of {names} had changed, so {self._regraded:,} stored rollouts were graded again, "
            f"and {self._moved:,} verdicts moved.{where}"
        )

    def _jobs(self, file: Path, inputs: BinaryIO, keep: Callable[[bytes], object]) -> Iterator[Job]:
        offsets = array("q", itertools.accumulate(map(len, inputs), initial=0))
        for row in recover(file, self._files.unreadable):
            position = self._writer.position_of(row, file)
            if file == self._files.rollouts:
                self._is_final[position] = True
            elif self._is_final[position]:  # After a kill, a final row may still be among the waiting ones.
                continue
            if (name := row[META]["environment"]) not in self._changed:
                keep(self._writer.images.line_of(row))
                continue
            if self._plan.new_episode:
                raise GymError(
                    f"Cannot resume {self._files.rollouts}: the code of '{name}' has changed. {START_AGAIN_HINT}"
                )
            players = self._plan.components.workloads[name].players
            if roles := [one for one in self._plan.components.services.roles.get(name, ()) if one not in players]:
                raise self._refusal(name, f"would call the {roles[0]} model")
            self._rows[position] = row
            inputs.seek(offsets[position])
            yield Job(self._files.draft_images.restore(inputs.readline()), position, row.attempt)

    def _episode(self, job: Job) -> RegradeEpisode:
        try:
            saved = from_row(self._rows[job.position])
        except DAMAGE as error:
            raise damaged_row(self._files, self._rows[job.position], error) from error
        saved.response = response_as_graded(saved)
        workload = self._plan.components.workloads[saved.environment]
        return RegradeEpisode(
            job.line, saved, workload, self._plan.settings, self._threads, force=False, same_prompt=True
        )

    async def _store(self, output: BinaryIO, job: Job, rollout: Rollout) -> None:
        stored = self._rows.pop(job.position)
        if rollout.failure and rollout.failure.type == "Diverged":
            if rollout.failure.stage == "setup":
                raise GymError(
                    f"Cannot resume {self._files.rollouts}: the code of '{rollout.environment}' has changed, and it "
                    f"now gives the model another opening or other tools. To regrade the stored rollouts all the same, "
                    f"run gym eval reverify on them. {START_AGAIN_HINT}"
                )
            advice = " Rollouts that diverge are then played again from there. --force grades them as they are."
            raise self._refusal(rollout.environment, f"is not possible here, since {rollout.failure.message}", advice)
        row = self._plan.components.row_of(job, rollout)
        self._regraded += 1
        # The resume that follows scores each group again.
        before = verdict_of(stored).without_parts(self._plan.components.workloads[rollout.environment].group_rewards)
        self._moved += (row.get("reward"), row.get("mask_sample")) != (before.reward, before.masked)
        if rollout.failure:  # The resume that follows grades it once more, from these turns.
            self._failures.append(self._writer.images.line_of(row))
        else:
            output.write(self._writer.images.line_of(row))

    def _refusal(self, environment: str, reason: str, advice: str = "") -> GymError:
        run = self._files.rollouts
        regraded = run.with_name("reverified" if run.stem == "rollouts" else f"{run.stem}_reverified")
        return GymError(
            f"Cannot resume {run}: the code of '{environment}' has changed, and grading the stored rollouts again "
            f"{reason}. To regrade them, run:\n  gym eval reverify {shlex.quote(str(run))}{self._trust}\n"
            f"Then resume with --output {shlex.quote(str(regraded))}.{advice} {START_AGAIN_HINT}"
        )
