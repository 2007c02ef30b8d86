"""`gym eval run`."""

import gc
import shlex
from collections.abc import Collection, Sequence

from gym_core.cli.parser import Call
from gym_core.cli.progress import progress_display
from gym_core.cli.summary import describe_summary
from gym_core.cli.terminal import show, show_json, stdout_to_stderr, tell
from gym_core.masking import MASK, holds_secret, keep_secret, scrub
from gym_core.run.budget import BudgetSpent
from gym_core.run.evaluate import complete
from gym_core.run.run import Interrupted, Run, RunStopped

_KEY_FLAGS = ("--model-a", "--judge-a")  # As far as they can be shortened.


def run(call: Call) -> int:
    stop: BaseException | None = None
    with stdout_to_stderr(), progress_display() as on_progress:
        evaluation = Run(call.keywords, on_progress)
        secrets, output = evaluation.plan.secrets, evaluation.plan.files.rollouts
        keep_secret(secrets)
        gc.freeze()  # What is loaded by now stays, so no collection need look at it.
        try:
            summary = complete(evaluation, "command")
        except (RunStopped, Interrupted) as error:
            summary, stop = error.summary, error
    if call.json:
        show_json(summary.to_dict())
    else:
        show(describe_summary(summary))
    if stop or summary.failed:
        what = "Interrupted. To go on" if isinstance(stop, Interrupted) else "To go on" if stop else "To retry them"
        if stop and isinstance(stop.__cause__, BudgetSpent):
            what = "To go on, with a higher budget in its place"
        moved = [] if summary.output == output else ["--output", str(summary.output)]
        advice = f"{what}, run:\n  {resume_command([*call.words, *moved], secrets)}"
        if isinstance(stop, RunStopped):
            raise RunStopped(f"{stop}\n{advice}", summary) from stop
        tell(advice if stop else f"{summary.failed:,} of {summary.requested:,} rollouts failed. {advice}")
    if stop:
        raise stop
    settings = evaluation.plan.settings
    tolerated = settings.route_failures_to_sidecar and not settings.require_complete and summary.scored > 0
    return 1 if summary.failed and not tolerated else 0


def resume_command(words: Sequence[str], secrets: Collection[str]) -> str:
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        if word in secrets and before.startswith(_KEY_FLAGS):
            word = MASK
        elif equals and (
            name.startswith(_KEY_FLAGS) or any(holds_secret(part, value) for part in name.lstrip("+").split("."))
        ):
            word = f"{name}={MASK}"
        shown.append(scrub(word, secrets))
    command = shlex.join(["gym", *shown, *([] if "--resume" in words else ["--resume"])])
    return f"{command}\n  with your secret in place of {MASK}" if MASK in command else command
