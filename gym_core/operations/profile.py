"""Profiling a stored run, and writing its files."""

from gym_core import jsonio
from gym_core.errors import GymError, UsageError
from gym_core.operations.outputs import apart_from, write_reports, write_whole
from gym_core.results.aggregate import Values
from gym_core.results.profile import Band, RunProfile, profile_files, training_rows
from gym_core.store.stored import StoredRun, reporting_damage


def profile_run(run: StoredRun, *, partial: bool, folder: str | None, training: str | None, band: Band) -> Values:
    """`partial` accepts a run that lacks rollouts. The tasks in `band` are written to the file `training`."""
    if training:
        _check_training_file(run, training)
    with reporting_damage([run]):
        profile = RunProfile(run)
    if profile.missing and not partial:
        raise GymError(
            f"{run.path} lacks {profile.missing:,} of its {profile.requested:,} rollouts. "
            "Resume the run, or profile what it has with --allow-partial-rollouts."
        )
    if not profile.scored:
        raise GymError(f"{run.path} has no scored rollout: all {profile.failed:,} failed.")
    chosen = sum(band.holds(task) for one in profile.environments.values() for task in one.tasks.values())
    if training and not chosen:
        why = "has rewards that differ" if band == Band(None, None) else "has a pass rate inside that band"
        raise GymError(f"No task of {run.path} {why}, so {training} was not written.")
    files = write_reports(profile_files(profile), folder, run.path.parent)
    if training:
        write_whole(apart_from([run], training), map(jsonio.dump_line, training_rows(profile, band)))
    return {
        "rollouts": str(run.path),
        "requested": profile.requested or None,
        "scored": profile.scored,
        "failed": profile.failed,
        "missing": profile.missing,
        "skipped": profile.skipped,
        "environments": {name: one.summary() for name, one in profile.environments.items()},
        "files": [str(file) for file in files],
        "training_file": {"path": training, "tasks": chosen} if training else None,
    }


def _check_training_file(run: StoredRun, name: str) -> None:
    if apart_from([run], name).suffix != ".jsonl":
        raise UsageError(f"The training file is JSON Lines: name it .jsonl, not {name}.")
    if not run.inputs_path.is_file():
        raise UsageError(f"A training file is made from {run.inputs_path}, which is not there. Name it with --inputs.")
