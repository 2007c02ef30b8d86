"""Preparing and checking task files."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.cli.flags import argument, repeated, switch, value

_MODES = ("train_preparation", "example_validation")
_SPLIT = value("--split", "SPLIT", "For an address such as hf://ORG/NAME: which of its splits.")

COMMANDS = {
    "dataset validate": Command(
        "gym_core.cli.dataset_validate:run",
        "Check a task file's rows, duplicates and overlap with a test set; or run the solutions of a task folder.",
        "gym dataset validate train.jsonl --environment math --against gsm8k",
        (
            argument("target", "A task file, or a folder of tasks such as Harbor's."),
            *flags.SELECTORS,
            _SPLIT,
            flags.PROMPT,
            flags.COLUMNS,
            repeated("--against", "BENCHMARK|FILE", "A test set, whose tasks should not be in the file."),
            *flags.SOURCE,
            switch("--strict", "Exit with 1 for duplicates and near copies too."),
            *flags.ONLY,
            flags.SANDBOX,
            flags.SKIP_UNLOADABLE,
            flags.CONFIG,
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        settings=True,
        keys={key: key for key in ("target", "strict", "against", "skip_unloadable")},
    ),
    "dataset collate": Command(
        "gym_core.cli.dataset_collate:collate",
        "Join datasets into the files that a trainer reads, with their statistics.",
        "gym dataset collate --environment calculator --mode train_preparation --output-dir data",
        (
            *flags.SELECTORS,
            value(
                "--mode",
                "MODE",
                "train_preparation for the train, validation and benchmark datasets; example_validation for examples.",
                choices=_MODES,
            ),
            value("-o --output-dir", "DIR", "Gets TYPE.jsonl and TYPE_metrics.json.", dest="output_dirpath"),
            switch("--download", "Fetch the data that is not here yet.", dest="should_download"),
            *flags.SOURCE,
            flags.UNUSED_MODEL_TYPE,
            flags.CONFIG,
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        settings=True,
    ),
    "dataset render": Command(
        "gym_core.cli.dataset_collate:render",
        "Give each row of a task file its request, from a prompt config.",
        "gym dataset render --input raw.csv --prompt-config prompt.yaml --output tasks.jsonl",
        (
            value("-i --input", "PATH", "A task file: JSON Lines, a JSON array, CSV, TSV or Parquet."),
            _SPLIT,
            flags.PROMPT,
            value("-o --output", "PATH", "The new file, in JSON Lines."),
            flags.SEARCH_DIR,
            flags.JSON,
        ),
        settings=True,
    ),
}
