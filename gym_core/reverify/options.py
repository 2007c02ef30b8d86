"""What `gym eval reverify` is asked to do, and the settings that it takes over from the run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from gym_core.config.settings import is_block
from gym_core.config.trees import Tree
from gym_core.errors import UsageError, explain
from gym_core.masking import MASK
from gym_core.store.record import Record

log = logging.getLogger(__name__)

_NEMO_KEYS = {
    "rollouts_jsonl_fpath": "rollouts",
    "materialized_inputs_jsonl_fpath": "inputs",
    "atif_manifest_jsonl_fpath": "atif_manifest",
}
_SELECTORS = ("environment", "benchmark", "resources_server")
_OF_THE_ENVIRONMENTS = (*_SELECTORS, "environment_options", "placement", "environment_url", "subsets")
GRADING = (
    *_OF_THE_ENVIRONMENTS,
    *("models", "judge_model", "judge_url", "sandbox", "sandbox_options"),
    *("tool_timeout_seconds", "grader_timeout_seconds", "concurrency", "prices", "per_task_metrics"),
)
"""The settings that bear on grading."""


class Options(BaseModel):
    model_config = ConfigDict(frozen=True)

    run: Path | None = None
    rollouts: Path | None = None
    inputs: Path | None = None
    atif_manifest: Path | None = None
    input_format: Literal["gym", "atif"] | None = None
    judge_failed_only: bool = False
    append: bool = False
    overwrite: bool = False
    force: bool = False
    fail_on_change: bool = False
    trust_run: bool = False

    @classmethod
    def taken_from(cls, values: Tree) -> Self:
        """Remove these options from a composed configuration, which leaves the settings of a run, and return them."""
        keys = {**_NEMO_KEYS, **{name: name for name in cls.model_fields}}
        given = {name: value for key, name in keys.items() if (value := values.pop(key, None)) is not None}
        try:
            options = cls(**given)
        except ValidationError as error:
            raise UsageError(f"Bad settings: {explain(error)}.") from None
        if problem := options._problem():
            raise UsageError(problem)
        return options

    def _problem(self) -> str | None:
        if self.run and self.rollouts:
            return "Name the run once: as an argument, or with --rollouts."
        if self.append and (self.overwrite or not self.judge_failed_only):
            return "--append goes with --judge-failed-only, and not with --overwrite."
        if not (self.atif_manifest or self.input_format == "atif"):
            return None if self.run or self.rollouts else "Name a run's folder or its rollouts file."
        if not (self.atif_manifest and self.inputs) or self.input_format == "gym":
            return "To grade ATIF trajectories, give --input-format atif, --atif-manifest and --inputs."
        if self.run or self.rollouts or self.judge_failed_only:
            return "ATIF trajectories take the place of a run, and have no failures. Give only --atif-manifest."
        return None


def selected_in(given: Tree) -> set[str]:
    """Return the names of the environments that the user has selected."""
    return {getattr(one, "__name__", one) for key in _SELECTORS for one in _listed(given.get(key))}


def recorded_settings(given: Tree, record: Record) -> Tree:
    """Return the run's settings that bear on grading, less those of environments that are no longer selected."""
    recorded = {key: record.settings[key] for key in GRADING if record.settings.get(key)}
    if not any(key in recorded for key in _SELECTORS):  # A config of server blocks has held its options.
        options = {name: one.get("options") or {} for name, one in record.fingerprint.get("environments", {}).items()}
        recorded["environment_options"] = next(iter(options.values())) if len(options) == 1 else options
    named = selected_in(given)
    if named or any(map(is_block, given.values())):
        is_same = named and named == record.environments.keys()
        dropped = _SELECTORS if is_same else _OF_THE_ENVIRONMENTS
        recorded = {key: one for key, one in recorded.items() if key not in dropped}
    if "num_samples_in_parallel" in given:
        recorded.pop("concurrency", None)
    return _without_secrets(recorded, given, "")


def _listed(names: Any) -> list[Any]:
    if not names:
        return []
    return list(names) if isinstance(names, list | tuple) else [names]


def _without_secrets(recorded: Mapping[str, Any], given: Any, path: str) -> Tree:
    """Return the settings without those that a record cannot keep: masked secrets, and objects given in Python."""
    kept = {}
    for key, value in recorded.items():
        again = given.get(key) if isinstance(given, Mapping) else None
        if isinstance(value, Mapping):
            kept[key] = _without_secrets(value, again, f"{path}{key}.")
        elif MASK not in str(value) and not (path == "models." and isinstance(value, str)):
            kept[key] = value
        elif again is None:
            log.warning("The run's record does not keep %s%s. Give it again if the grader needs it.", path, key)
    return kept
