"""Reading a submit file, or the flags of the short form, as a `JobSpec`."""

import difflib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from gym_core import Configuration, GymError
from gym_plugins.executors.slurm.overrides import as_words
from gym_plugins.executors.slurm.secrets import Secrets
from gym_plugins.executors.slurm.spec import JobSpec, refusal_of

log = logging.getLogger(__name__)

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_SELECTORS = ("benchmark", "environment", "resources_server")
_FLAG_KEYS = {
    "account": "compute.slurm.account",
    "host": "compute.slurm.hostname",
    "time": "compute.slurm.walltime",
    "partition": "compute.slurm.node_pools.main.partition",
    "gpus_per_node": "compute.slurm.node_pools.main.gpus_per_node",
    "cpus_per_task": "compute.slurm.node_pools.main.extra_args.cpus-per-task",
    "mem": "compute.slurm.extra_args.mem",
    "container": "driver.container",
    "output_path": "job.output_path",
}
"""What each flag of the short form stands for."""


def from_file(path: str, flags: Mapping[str, Any], overrides: Sequence[str], secrets: Secrets) -> JobSpec:
    if flag := next(iter(flags), None):
        key = _FLAG_KEYS[flag].replace(".slurm.", ".NAME.").replace(".main.", ".POOL.")
        raise GymError(f"--{flag.replace('_', '-')} is for the short form. With a submit file, give {key}=VALUE.")
    return _checked(Configuration(path, overrides).resolved(), f"{path} is no valid submit file", secrets, {})


def from_flags(
    keywords: Mapping[str, Any], flags: Mapping[str, Any], overrides: Sequence[str], secrets: Secrets
) -> tuple[JobSpec, list[str]]:
    """Return the job's spec, and the words for `gym eval run`. `keywords` are what that command's flags set."""
    given = {key: value for key, value in keywords.items() if key not in ("overrides", "resume")}
    typed = [
        (word, {} if word[0] == "~" else Configuration({}, [word]).values) for word in keywords.get("overrides", ())
    ]
    for layer in (given, *(layer for _, layer in typed)):
        secrets.learn(layer)
        if refusal := refusal_of(layer):
            raise GymError(f"The run {refusal}.")
    _check_characters({"the run": dict(keywords)})
    words = [one for word, layer in typed for one in (as_words(layer, secrets) if layer else [word])]
    settings = Configuration({}, [word for word, layer in typed if layer]).values | given
    chosen = [one for key in _SELECTORS for one in _listed(settings.get(key, []))]
    name = re.sub(r"[^\w.-]+", "_", "-".join(map(str, chosen)), flags=re.A).strip(".-")[:100] or "run"
    tree: dict[str, Any] = {"compute": {"slurm": {"type": "slurm"}}, "job": {"output_path": "results"}}
    tree["driver"] = {"benchmarks": {name: {"run": settings, "resumable": True}}}
    for flag, value in flags.items():
        *parents, key = _FLAG_KEYS[flag].split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[key] = value
    if any(re.match(r"[+~]*driver\.benchmarks\..*\.run\b", one.partition("=")[0]) for one in overrides):
        raise GymError("Give the settings of the run after --.")
    names = {_FLAG_KEYS[flag]: f"--{flag.replace('_', '-')}" for flag in flags}
    spec = _checked(Configuration(tree, overrides).values, "Cannot submit that", secrets, names)
    return spec, [*words, *as_words(given, secrets, literal=True)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _checked(tree: dict[str, Any], heading: str, secrets: Secrets, names: Mapping[str, str]) -> JobSpec:
    _check_characters(tree)
    try:
        spec = JobSpec.model_validate(tree)
    except ValidationError as error:
        raise GymError(f"{heading}: {'; '.join(list(_findings(error, names))[:5])}.") from None
    if spec.otel and spec.otel.get("enabled", True):
        log.warning("'otel' has no effect: gym-core starts no collector and sends no telemetry.")
    secrets.learn(spec.model_dump())
    return spec


def _findings(error: ValidationError, names: Mapping[str, str]) -> Iterator[str]:
    """Yield a message for each validation error, without the values, which may be secret."""
    for finding in error.errors():
        parts = [str(part) for part in finding["loc"] if part not in ("[key]", "Budget")]
        if parts[-2:] == ["resumable", "bool"] and isinstance(finding["input"], dict):
            continue
        if parts[:1] == ["services"]:
            del parts[2:3]  # Pydantic names the type there.
        place = names.get(".".join(parts), ".".join(parts))
        if finding["type"] == "missing":
            yield f"'{place}' is missing"
        elif finding["type"] == "extra_forbidden":
            close = difflib.get_close_matches(parts[-1], _keys(), n=1, cutoff=0.7)
            hint = f" (did you mean '{close[0]}'?)" if close and close[0] != parts[-1] else ""
            yield f"'{place}' is no key of it{hint}"
        else:
            reason = finding["msg"].removeprefix("Value error, ").replace("Input should", "should", 1)
            if not place:
                yield reason
            elif finding["type"] == "value_error":
                yield f"'{place}' {reason}"
            else:
                yield f"'{place}': {reason}"


def _keys() -> set[str]:
    schema = JobSpec.model_json_schema()
    return {key for block in (schema, *schema["$defs"].values()) for key in block["properties"]}


def _check_characters(value: Any, place: str = "") -> None:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            _check_characters(key, place)
            _check_characters(child, f"{place}.{key}".lstrip("."))
    elif isinstance(value, str) and _CONTROL.search(value):
        raise GymError(f"'{place}' holds a control character, which a batch script cannot. Remove it.")
