"""Collecting rollouts."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command

_TARGET = flags.argument("target", "A Harbor task folder, a folder of them, or harbor:NAME.")

COMMANDS = {
    "eval run": Command(
        "gym_core.cli.eval_run:run",
        "Put a model through tasks, score it, and store the rollouts.",
        "gym eval run --benchmark gsm8k --model-url http://localhost:8000/v1 --num-repeats 4",
        (_TARGET, *flags.RUN, flags.JSON),
        settings=True,
    ),
    "eval prepare": Command(
        "gym_core.cli.eval_prepare:run",
        "Fetch a benchmark's data into the cache. A run does this itself when it has to.",
        "gym eval prepare --benchmark gsm8k --source test.jsonl",
        (flags.BENCHMARK, *flags.SOURCE, flags.CONFIG, flags.SEARCH_DIR, flags.JSON),
        settings=True,
    ),
}
