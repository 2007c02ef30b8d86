"""Reading a stored run."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.cli.flags import argument, switch, value

COMMANDS = {
    "eval show": Command(
        "gym_core.cli.eval_show:run",
        "Print one rollout: its transcript, and its verdict or failure.",
        "gym eval show results/calculator --task 3",
        (
            *flags.STORED_RUN,
            value("--task", "TASK", "A task's index or id. Default: the first."),
            value("--repeat", "N", "Which of the task's rollouts, from 0. Default: the first.", type=int),
            switch("--failed", "Choose among the failures only."),
            flags.JSON,
        ),
        keys={"rollouts_jsonl_fpath": "rollouts"},
    ),
    "view": Command(
        "gym_core.cli.view:run",
        "Read runs in a browser: plots, search, transcripts, and two runs side by side.",
        "gym view results",
        (
            argument("path", "A run, or a folder with runs below it. Default: results, or else this folder.", "*"),
            value("--port", "N", "The port on 127.0.0.1. Default: 7575, or a free one if that is taken.", type=int),
            switch("--no-browser", "Only print the address."),
            switch("--share", "Print an address with a random key, which other users of this machine can open too."),
            value("--html", "FILE", "Write a report that needs no server, and exit."),
            value("--max-transcripts", "N", "The most of each run in a report. Default: 1000.", type=int),
            value("--rollouts", "PATH", "In place of PATH."),
            flags.JSON,
        ),
        keys={"rollouts_jsonl_fpath": "rollouts"},
    ),
}
