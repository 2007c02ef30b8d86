"""From the keywords of `gym eval reverify` to its result."""

import contextlib
import dataclasses
import json
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gym_core import jsonio
from gym_core.config.compose import gather, to_settings
from gym_core.config.settings import Settings
from gym_core.config.trees import Tree, merge
from gym_core.errors import GymError, UsageError
from gym_core.files import scratch_folder
from gym_core.plan.components import Components
from gym_core.registry.catalog import naming_flag
from gym_core.results.health import check_run
from gym_core.results.summary import Summary
from gym_core.reverify.changes import Changes, changes_in
from gym_core.reverify.options import Options, active_settings, recorded_settings, selected_in, unknown_plugins
from gym_core.reverify.regrading import RegradingRun, SavedRollouts
from gym_core.run.evaluate import complete
from gym_core.run.run import Interrupted, Run, RunStopped
from gym_core.run.tally import Progress
from gym_core.store.files import Journal, RunFiles, recover
from gym_core.store.rows import META, PARAMS, REGRADED, RESERVED, STAMP_PREFIX, Row
from gym_core.store.stored import StoredRun, reporting_damage

_TOTALS = (
    "scored",
    "failed",
    "truncated",
    "mean_reward",
    "mean_bounds",
    "tool_errors",
    "environments",
    "failure_causes",
    "failure_places",
    "health",
)

# The policy's tokens were spent long ago, and a grader that now fails everywhere is a result, not an outage.
_FIXED = {"max_cost": None, "max_total_tokens": None, "max_failure_rate": None, "no_serve": False}


@dataclass(frozen=True)
class Reverified:
    summary: Summary
    changes: Changes


class Reverification:
    """One `gym eval reverify`. Entering its block checks the keywords and loads the plugins; `finish` does the rest."""

    def __init__(self, keywords: Mapping[str, Any], confirm: Callable[[str], bool] = lambda question: False) -> None:
        """`confirm` asks the user whether the commands, paths and URLs in the run's record may be used."""
        self._confirm = confirm
        self._composed, self._roots = gather(keywords)
        self.options = Options.taken_from(self._composed.values)
        self._stack = contextlib.ExitStack()
        self._target: StoredRun | None = None
        """The run that is appended to."""

    def __enter__(self) -> Self:
        with self._stack as stack:
            options, composed = self.options, self._composed
            run = self._open_run()
            recorded = recorded_settings(composed.values, run.typed_record) if run.typed_record else {}
            given, composed.values = composed.values, merge(recorded, composed.values)
            settings = to_settings(composed)
            if (
                options.judge_failed_only
                and run.typed_record
                and settings.chosen_rewards != recorded.get("rewards", {})
            ):
                raise UsageError("--judge-failed-only keeps the scored rollouts, so it cannot change the rewards.")
            if not options.trust_run:
                self._get_consent(run, recorded, given, settings)
            output = self._output(run, settings)
            scored = (self._target or run).path
            saved = SavedRollouts(run, scored, options.judge_failed_only, rewarded=not options.atif_manifest)
            stack.callback(saved.close)
            settings = settings.model_copy(update=_FIXED | {"output": output, "input": run.inputs_path})
            self._regrading = self._regrading_of(settings, saved)
            self.plan = self._regrading.plan
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *raised: Any) -> None:
        self._stack.__exit__(*raised)

    def finish(self, on_progress: Callable[[Progress], None] | None = None) -> Reverified:
        """Grade the rollouts, and return the result. This raises what `evaluate` raises."""
        try:
            with reporting_damage([] if self.options.atif_manifest else [self._regrading.saved.run]):
                summary = complete(Run(self.plan, on_progress, choose_jobs=self._regrading.choose_jobs), "command")
        except (RunStopped, Interrupted) as stop:
            if stop.summary.scored:
                self._deliver(stop.summary)  # What a judge has been paid for is kept.
            raise
        return Reverified(self._deliver(summary), changes_in(StoredRun(summary.output)))

    def _deliver(self, summary: Summary) -> Summary:
        if self._target is None:
            return summary
        append(StoredRun(summary.output), summary, self._target, self.plan.components)
        files = self._target.files
        metrics = files.metrics if summary.metrics_file else None
        return dataclasses.replace(summary, output=files.rollouts, failures_file=files.failures, metrics_file=metrics)

    def _get_consent(self, run: StoredRun, recorded: Tree, given: Tree, settings: Settings) -> None:
        found = [f"{json.dumps(name)[1:-1]}: {json.dumps(one)}" for name, one in active_settings(recorded, given)]
        if not selected_in(given):
            for plugin in unknown_plugins(run, recorded, settings, self._roots):
                found.append(f"a plugin that you have not run before: {naming_flag(plugin)}")
        heading = "The run asks for things that could start a program, read your files or reach a server:"
        problem = "\n  ".join([heading, *found])
        if found and not self._confirm(problem):
            raise UsageError(f"{problem}\nIf you trust the run, give --trust-run. Otherwise give each of them again.")

    def _regrading_of(self, settings: Settings, saved: SavedRollouts) -> RegradingRun:
        try:
            regrading = RegradingRun(settings, self._roots, self._composed.values, saved, self.options.force)
        except UsageError as error:
            if not str(error).startswith(("Unknown environment", "Unknown benchmark", "Unknown resources")):
                raise
            raise UsageError(
                f"{error} Say where the run's environment is: --search-dir, --config or --environment."
            ) from None
        record = saved.run.typed_record
        if self._target and record and regrading.plan.components.workloads.keys() != record.environments.keys():
            raise UsageError(f"--append takes the run's own environments: {', '.join(record.environments)}.")
        return regrading

    def _open_run(self) -> StoredRun:
        options = self.options
        if options.atif_manifest:
            from gym_core.nemo.atif import rows_in_manifest

            rollouts = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / "trajectories.jsonl"
            with rollouts.open("wb") as file:
                file.writelines(map(jsonio.dump_line, rows_in_manifest(options.atif_manifest.expanduser())))
            if not rollouts.stat().st_size:
                raise GymError(f"{options.atif_manifest} lists no trajectory.")
            return StoredRun(rollouts, options.inputs)
        run = StoredRun(options.run or options.rollouts or "", options.inputs)
        next(run.rows(), None)  # "This is no run" is a better error than "its inputs are missing".
        if not run.inputs_path.is_file():
            raise UsageError(
                f"The run's tasks are not at {run.inputs_path}. Give its materialized inputs with --inputs."
            )
        return run

    def _output(self, run: StoredRun, settings: Settings) -> Path:
        options = self.options
        if options.append:
            self._target = StoredRun(settings.output or run.path, run.inputs_path)
            self._stack.enter_context(self._target.files.claim())
            return self._stack.enter_context(scratch_folder(self._target.path.parent)) / "rollouts.jsonl"
        source = options.atif_manifest.expanduser() if options.atif_manifest else run.path
        name = "reverified" if source.stem in ("rollouts", "manifest") else f"{source.stem}_reverified"
        files, old = RunFiles(settings.output or source.parent / name / "rollouts.jsonl"), run.files
        read = {file.resolve() for file in (source, run.inputs_path, old.inputs, old.failures, old.metrics, old.record)}
        if any(file.resolve() in read for file in (files.rollouts, files.inputs, files.failures, files.record)):
            raise UsageError(f"The output {files.rollouts} would replace a file of the run. Give another --output.")
        if settings.output and files.rollouts.exists() and not (options.overwrite or settings.resume):
            raise GymError(f"{files.rollouts} exists. Give --overwrite to move it aside, or --resume to go on with it.")
        return files.rollouts


def append(regraded: StoredRun, summary: Summary, target: StoredRun, components: Components) -> None:
    """Append the recovered rollouts in `regraded` to `target`, which the caller has claimed, and update its totals."""
    files = target.files
    is_nemo = target.typed_record is None
    for row in recover(files.rollouts, files.unreadable):  # A torn last line would swallow the first new one.
        is_nemo = META not in row
    with contextlib.closing(Journal(files.rollouts)) as journal:
        for row in regraded.rows():
            if REGRADED in row[META]:
                journal.append(jsonio.dump_line(_as_nemo_row(row) if is_nemo else row))
    if summary.metrics_file:
        shutil.move(summary.metrics_file, files.metrics)
    else:
        files.metrics.unlink(missing_ok=True)
    if not components.settings.disable_health_check:
        check_run(target, components.settings, components.health_checks)
    if (record := target.typed_record) and record.summary:
        totals = summary.to_dict()
        record.summary |= {name: totals[name] for name in _TOTALS}
        record.write(files.record)


def _as_nemo_row(row: Row) -> Row:
    """Return a row without the task's fields. In NeMo Gym's rows, every field that is no stamp is the grader's."""
    kept = {*RESERVED, PARAMS, *row[META]["details"]} - {META}
    return {name: value for name, value in row.items() if name in kept or name.startswith((STAMP_PREFIX, "ng_"))}
