"""The options of `gym eval reverify`, and the settings that it takes from a stored run, which may be anyone's."""

import logging
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from gym_core.config.settings import Settings, is_block, listed
from gym_core.config.trees import Tree
from gym_core.errors import UsageError, explain
from gym_core.masking import MASK, leaves, words_of
from gym_core.plan.sources import addressees
from gym_core.registry.catalog import Catalog
from gym_core.registry.discovery import was_selected
from gym_core.registry.manifest import Plugin
from gym_core.roots import Roots
from gym_core.store.record import Record
from gym_core.store.stored import StoredRun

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
    *("models", "judge_model", "judge_url", "sandbox", "sandbox_options", "rewards"),
    *("tool_timeout_seconds", "grader_timeout_seconds", "concurrency", "prices", "per_task_metrics"),
)
"""The settings that bear on grading."""

_SAFE_SANDBOXES = ("apptainer", "bubblewrap", "docker", "podman")
_ACTIVE_NAME = re.compile(
    r"(^|_)(command|cmd|program|arg|argument|argv|script|executable|entrypoint|shell|module|requirement|package|image"
    r"|url|uri|endpoint|host|server|address|port|path|file|folder|dir|directory|root|env|variable"
    r"|sandbox|network|trust|unsafe)s?(_|$)"
)
_SWITCH_NAME = re.compile(r"_(port|sandbox|network|trust|unsafe)(_(?!options)|$)")
"""Under these names even a number could open something."""
_PROSE_NAME = re.compile(r"(prompt|template|pattern|regex|instruction|rubric|criteria|message|label)s?$")
_PLAIN_TEXT = re.compile(r"([\w ,:?!-]|(?<=\w)\.(?= |$))*|v?\d+(\.\d+){1,2}")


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
    return {getattr(one, "__name__", one) for key in _SELECTORS for one in listed(given.get(key) or [])}


def recorded_settings(given: Tree, record: Record) -> Tree:
    """Return the run's settings that bear on grading, less those of environments that are no longer selected."""
    recorded = {key: record.settings[key] for key in GRADING if record.settings.get(key)}
    if not any(key in recorded for key in _SELECTORS):  # A config of server blocks has held its options.
        options = {name: rules.get("options") or {} for name, rules in rules_in(record).items()}
        recorded["environment_options"] = next(iter(options.values())) if len(options) == 1 else options
    for rules in rules_in(record).values():
        recorded |= {"rewards": rules["reward_settings"]} if rules.get("reward_settings") else {}
    named = selected_in(given)
    if named or any(map(is_block, given.values())):
        is_same = named and named == record.environments.keys()
        dropped = _SELECTORS if is_same else _OF_THE_ENVIRONMENTS
        recorded = {key: one for key, one in recorded.items() if key not in dropped}
    players = {name for one in record.environments.values() for name in one.get("players", ())}
    if "models" in recorded:  # No player moves again.
        recorded["models"] = {role: model for role, model in recorded["models"].items() if role not in players}
    if "num_samples_in_parallel" in given:
        recorded.pop("concurrency", None)
    return _without_secrets(recorded, given, "")


def rules_in(record: Record) -> dict[str, Tree]:
    """Return what decided each environment's rollouts. If servers played them, that is what ours said of themselves."""
    environments: dict[str, Tree] = record.fingerprint.get("environments", {})
    if not record.settings.get("no_serve"):
        return environments
    return {name: record.served_rules.get(name, {}) for name in environments}


def _without_secrets(recorded: Mapping[str, Any], given: Any, path: str) -> Tree:
    """Return the settings without those that a record cannot keep: masked secrets, and objects given in Python."""
    kept = {}
    for key, value in recorded.items():
        again = given.get(key) if isinstance(given, Mapping) else None
        if isinstance(value, Mapping):
            kept[key] = _without_secrets(value, again, f"{path}{key}.")
        elif MASK not in str(value) and not (path in ("models.", "rewards.") and isinstance(value, str)):
            kept[key] = value
        elif again is None:
            log.warning("The run's record does not keep %s%s. Give it again if the grader needs it.", path, key)
    return kept


def active_settings(recorded: Tree, given: Tree) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the value of each recorded setting that needs the user's consent.

    A setting that the user has given again is not taken from the record, and so needs none.
    """
    for key in ("environment_options", "rewards", "sandbox_options", "environment_url", "judge_url"):
        yield from _active_options(key, recorded.get(key), given.get(key), is_active=key.endswith("_url"))
    if recorded.get("sandbox") not in (None, *_SAFE_SANDBOXES) and not given.get("sandbox"):
        yield "sandbox", recorded["sandbox"]
    roles = given.get("models") or {}
    has_judge_url = given.get("judge_url") or _part(roles.get("judge"), "model_url")
    # With no URL, a model's name and type alone would load weights here, or spend one of the user's keys.
    if recorded.get("judge_model") and not (has_judge_url or given.get("judge_model")):
        yield "judge_model", recorded["judge_model"]
    for role, model in (recorded.get("models") or {}).items():
        again = roles.get(role)
        has_url = has_judge_url if role == "judge" else _part(again, "model_url")
        if has_url:
            options = _part(model, "model_options"), _part(again, "model_options")
            yield from _active_options(f"models.{role}.model_options", *options, is_active=False)
        else:
            yield from _active_options(f"models.{role}", model, again, is_active=True)


def unknown_plugins(run: StoredRun, recorded: Tree, settings: Settings, roots: Roots) -> list[Plugin]:
    """Return the plugins under the working directory that the run would select, and that this user has never run."""
    entries = Catalog(roots, with_configs=False).entries
    unknown = [one for one in entries if one.plugin.is_unnamed and not was_selected(one.plugin, settings.cache_dir)]
    if not unknown:
        return []
    # A row may name its environment within the name of an agent, as in `mcqa_simple_agent`.
    names = {name for row in run.inputs() for name in addressees(row, settings)}
    names |= {str(value) for _, value in leaves(recorded)} | set(recorded.get("rewards", ()))
    named = [one for one in unknown if any(name in text for name in one.names for text in names)]
    return list(dict.fromkeys(one.plugin for one in named))


def _active_options(path: str, recorded: Any, given: Any, is_active: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(recorded, Mapping) and isinstance(given, Mapping | None):
        for name, value in recorded.items():
            has_active_name = is_active or bool(_ACTIVE_NAME.search(words_of(name)))
            yield from _active_options(f"{path}.{name}", value, _part(given, name), has_active_name)
    elif given is None and recorded not in (None, [], ""):
        is_count = type(recorded) in (int, float) and not _SWITCH_NAME.search(words_of(path))
        if (is_active and not is_count) or not _is_plain(path, recorded):
            yield path, recorded


def _is_plain(path: str, value: Any) -> bool:
    """Return True if a value could be neither a command line, a path nor a URL, whatever a plugin does with it."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(one, Mapping | list) for one in items):
        return False
    text = " ".join(one for one in items if isinstance(one, str))
    if _PROSE_NAME.search(words_of(path)):
        return "://" not in text
    words = text.split()
    is_sentence = "the" in words and not any(word.startswith("-") for word in words)
    return bool(_PLAIN_TEXT.fullmatch(text)) and (len(words) < 2 or is_sentence or not shutil.which(words[0]))


def _part(tree: Any, name: str) -> Any:
    return tree.get(name) if isinstance(tree, Mapping) else None
