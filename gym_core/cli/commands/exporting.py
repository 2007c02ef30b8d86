"""Exporting a stored run."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.cli.flags import argument, switch, value

_PLAIN_KEYS = ("exporter", "format", "rollouts", "output", "overwrite", "session_id", "agent_version")

COMMANDS = {
    "eval export": Command(
        "gym_core.cli.eval_export:run",
        "Write a run as trajectories, a table or training data, or send it to a tracker.",
        "gym eval export sft results/calculator +min_reward=0.5",
        (
            argument("exporter", "One of those in gym list exporters. Default: atif."),
            *flags.STORED_RUN,
            value("--format", "NAME", "In place of EXPORTER."),
            value("-o --output --output-dir", "PATH", "Where to write. Default: beside the run.", dest="output"),
            switch("--overwrite", "Replace an earlier export, or send the run to a tracker once more."),
            value("--session-id", "ID", "For atif: the run's identifier. Default: the run's name."),
            value("--agent-version", "VERSION", "For atif: the agent's version. Default: that of gym-core in the run."),
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        settings=True,
        keys={"rollouts_jsonl_fpath": "rollouts", "output_dirpath": "output", **{key: key for key in _PLAIN_KEYS}},
    ),
}
