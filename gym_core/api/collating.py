"""`gym dataset collate` and `gym dataset render`."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from gym_core.api.configuration import gather
from gym_core.api.inputs import input_file
from gym_core.api.owners import Owners
from gym_core.api.sources import run_prompt
from gym_core.config.check import to_settings
from gym_core.config.compose import OVERRIDE
from gym_core.datasets import rows
from gym_core.datasets.collate import Collated, Collation, Part
from gym_core.datasets.faults import Faults
from gym_core.datasets.held_out import HELD_OUT, checked, splits_by_id
from gym_core.datasets.json_rows import task_line
from gym_core.datasets.read import format_suffix, read_placed
from gym_core.errors import GymError, UsageError, explain
from gym_core.files import replacing

log = logging.getLogger(__name__)

_TYPES = {"train_preparation": ("train", "validation", "benchmark"), "example_validation": ("example",)}
_OF_A_RUN = ("input", "split", "limit", "num_repeats", "prompt_config", "only_tasks", "exclude_tasks", "columns")


class _Options(BaseModel):
    mode: Literal["train_preparation", "example_validation"]
    output_dirpath: Path
    should_download: bool = False
    overwrite_metrics_conflicts: bool = False
    task_data_validation: Literal["off", "warn", "error", "auto", False] = "auto"  # YAML reads `off` as false.


def collate(keywords: Mapping[str, Any]) -> list[Collated]:
    owners = Owners(keywords, _Options.model_fields)
    if not owners.own.keys() >= {"mode", "output_dirpath"}:
        raise UsageError(f"Give --output-dir DIR, and --mode {' or '.join(_TYPES)}.")
    try:
        options = _Options.model_validate(owners.own)
    except ValidationError as error:
        raise UsageError(f"Bad settings: {explain(error)}.") from None
    for key in (key for key in _OF_A_RUN if owners.composed.origins.get(key) == OVERRIDE):
        log.warning("'%s' is a setting of a run, and has no effect on a collation.", key)
    types = _TYPES[options.mode]
    if not (parts := owners.parts(types, options.should_download)):
        raise UsageError(
            f"There is no dataset of type {' or '.join(types)} to collate. Give another --mode, or select one with "
            "--config, --environment or --benchmark."
        )
    usual = "error" if options.mode == "example_validation" else "warn"
    validation = usual if options.task_data_validation == "auto" else options.task_data_validation or "off"
    folder = options.output_dirpath.expanduser()
    return Collation(_noting_overlap(parts), folder, validation, options.overwrite_metrics_conflicts).run()


def _noting_overlap(parts: list[Part]) -> list[Part]:
    """Warn of rows that a config declares both for training and as held out. They stay, as they do in NeMo Gym."""
    held_out: dict[str, str] = {}
    for part in (one for one in parts if one.dataset and one.type in HELD_OUT):
        held_out |= splits_by_id({part.type: read_placed(Path(part.source.name), is_limited=False)})
    return [
        dataclasses.replace(one, source=checked(one.source, "train", held_out, leave_out=False))
        if one.type == "train"
        else one
        for one in parts
    ]


def render(keywords: Mapping[str, Any]) -> tuple[Path, int]:
    """Give each row of a task file its request, from a prompt config. Returns the output and its number of rows."""
    composed, roots = gather(keywords)
    settings = to_settings(composed)
    if not (isinstance(settings.input, str | Path) and settings.output and (prompt := run_prompt(settings, roots))):
        raise UsageError("Give --input FILE, --prompt-config FILE and --output FILE.")
    path, output = input_file(settings.input, roots, settings, composed.values), settings.output.expanduser()
    if path.resolve() == output.resolve():
        raise UsageError(f"{path} is both the input and the output. Give another --output.")
    if (output.exists() and not output.is_file()) or format_suffix(output.name).endswith(
        (".csv", ".tsv", ".parquet", ".gz")
    ):
        raise UsageError(
            f"The output is a file of JSON Lines, which {output} cannot be. Give a name such as out.jsonl."
        )
    stamp = {"prompt_config_used": str(prompt.path.absolute()) if prompt.path else None}
    count = 0
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with replacing(output) as file:
            for place, row in read_placed(path, prompt.fields):
                try:
                    file.write(task_line(row | {rows.PARAMS: rows.request_of(row, prompt, {})} | stamp))
                except ValueError as error:
                    raise GymError(Faults.sentence(path, place, error)) from None
                count += 1
            if not count:
                raise GymError(f"{path} holds no tasks.")
    except OSError as error:
        raise GymError(f"Cannot write {output}: {error.strerror}.") from None
    return output, count
