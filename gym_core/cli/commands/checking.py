"""Checking and regrading a stored run."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.cli.flags import switch, value

COMMANDS = {
    "eval health-check": Command(
        "gym_core.cli.eval_health:run",
        "Find rollouts that were not collected soundly, such as empty turns and runaway generations.",
        "gym eval health-check results/gsm8k",
        (
            *flags.STORED_RUN,
            value("--rollouts-file", "PATH", "The rollouts file, relative to the folder."),
            value("--ignore --ignore-checks", "A,B", "Checks to leave out.", dest="health_check_ignored_checks"),
            *flags.FAILURE_LIMITS,
            value("--workers", "N", flags.NO_WORKERS, type=int, dest="health_check_workers"),
            flags.JSON,
        ),
        keys={"rollouts_jsonl_fpath": "rollouts"},
    ),
    "eval reverify": Command(
        "gym_core.cli.eval_reverify:run",
        "Grade a stored run again with today's grader and no policy, and list what has changed.",
        "gym eval reverify results/calculator --fail-on-change",
        (
            *flags.STORED_RUN,
            switch("--fail-on-change", "Exit with 1 if any verdict or observation has changed."),
            switch("--judge-failed-only", "Keep the scored rollouts, and grade those on which the judge failed."),
            switch("--append", "With --judge-failed-only: add them to the run itself, or to an existing --output."),
            switch("--force", "Score a rollout even if the environment now answers one of its calls differently."),
            switch("--trust-run", "Use the commands, paths and URLs in the run's record without asking."),
            value("-o --output", "PATH", "The new run. Default: the folder 'reverified' in the old one's."),
            switch("--overwrite", "Move an existing --output aside."),
            switch("--resume", "Go on with an output that was left unfinished."),
            value("--limit", "N", "The most rollouts to grade.", type=int),
            value("--concurrency", "N", "Rollouts in flight. Default: as in the run.", type=int),
            flags.NO_AGGREGATION,
            flags.INPUTS,
            value("--input-format", "FORMAT", "gym, or atif.", choices=("gym", "atif")),
            value("--atif-manifest", "PATH", "In place of RUN: a manifest of ATIF trajectories. It needs --inputs."),
            *flags.SELECTORS,
            flags.UNUSED_MODEL_TYPE,
            *flags.SERVICES,
            flags.PLACEMENT,
            flags.ENVIRONMENT_URL,
            flags.CONFIG,
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        settings=True,
    ),
}
