"""Checking NeMo Gym's configs for `gym env validate`: a `manifest.yaml`, and the fields of each server block."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from gym_core.config.compose import Composed, gather, to_settings
from gym_core.config.settings import POLICY_MODEL, ModelSettings, Settings
from gym_core.errors import GymError, explain
from gym_core.files import replacing
from gym_core.nemo.blocks import AGENTS, MODELS, Instance, complete_instances, datasets_of, of_type, ref
from gym_core.nemo.hosted import policy_field
from gym_core.nemo.keys import REFUSED
from gym_core.nemo.translate import SET_ASIDE, Translator, foreign_environment_servers, why_foreign, why_unrecorded
from gym_core.plan.components import build_workload
from gym_core.plan.models import build_model, model_entry
from gym_core.plan.spec import HOSTED, Selection
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import PROFILES, Entry
from gym_core.roots import Roots
from gym_core.yamlio import read_yaml

_DRIVER = "rollout_collection_driver"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Reward(_Strict):
    range: tuple[FiniteFloat, FiniteFloat]
    higher_is_better: bool


class _Dataset(_Strict):
    name: str
    type: str
    jsonl_fpath: str
    prepare_script: str | None = None
    prompt_config: str | None = None
    num_repeats: int = 1


class _Manifest(_Strict):
    name: str
    kind: Literal["environment", "benchmark"]
    version: str
    domain: str
    description: str
    modality: str
    authors: list[str] = Field(min_length=1)
    integration_profile: str
    reward: _Reward
    resources_server: str | None
    agent_server: str
    datasets: list[_Dataset]
    model_server: str | None = None
    rollout_driver: str | None = None
    grading_mode: str | None = None
    experimental: bool = True
    lifecycle: Literal["active", "deprecated"] = "active"
    licensing: str = "unknown"
    determinism: Literal["seeded", "stochastic", "unknown"] = "unknown"
    canonical_split: str | None = None
    prompt_source: Literal["template", "prepared", "agent"] = "template"
    standard_prompt_config: str | None = None
    config_path: str = "config.yaml"
    dataset_owner: str | None = None
    session_model: Literal["episode", "step"] | None = None
    state: Literal["none", "per_session"] | None = None
    sandbox: Any = None
    adopted_from: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        is_benchmark = self.kind == "benchmark"
        rules = {
            f"'integration_profile' should be one of {', '.join(PROFILES)}": self.integration_profile in PROFILES,
            "'reward.range' should have its lower bound first": self.reward.range[0] < self.reward.range[1],
            "'authors' should name nobody twice": len(set(self.authors)) == len(self.authors),
            "a benchmark needs 'canonical_split'": self.canonical_split or not is_benchmark,
            "a benchmark whose prompt_source is template needs 'standard_prompt_config'": (
                self.standard_prompt_config or not is_benchmark or self.prompt_source != "template"
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)
        return self


def check_manifest(entry: Entry, instances: Mapping[str, Instance], sync: bool) -> tuple[list[str], list[str]]:
    """Return a manifest's problems, and the fields that `sync` has rewritten to agree with the config."""
    path = entry.plugin.manifest
    assert path
    written = read_yaml(path)
    try:
        manifest = _Manifest.model_validate(written)
    except ValidationError as error:
        return [f"{path}: {explain(error)}."], []
    problems, kind = [], entry.kind.removesuffix("s")
    if (manifest.name, manifest.kind) != (entry.name, kind):
        problems.append(f"{path}: where it lies, it should have 'name: {entry.name}' and 'kind: {kind}'.")
    own = manifest.model_dump()
    stale = {key: value for key, value in _copied_fields(manifest, instances).items() if own[key] != value}
    if not (sync and stale):
        return problems + [f"{path}: '{key}' differs from the config. --sync rewrites it." for key in stale], []
    if "datasets" in stale:
        stale["datasets"] = [{key: one for key, one in dataset.items() if one} for dataset in stale["datasets"]]
    with replacing(path) as file:
        file.write(yaml.safe_dump(written | stale, sort_keys=False, allow_unicode=True).encode())
    return problems, list(stale)


def _copied_fields(manifest: _Manifest, instances: Mapping[str, Instance]) -> dict[str, Any]:
    owners = [one for one in instances.values() if datasets_of(one) and manifest.dataset_owner in (None, one.name)]
    owners = [one for one in owners if any(dataset.type == "benchmark" for dataset in datasets_of(one))] or owners
    if len(owners) != 1:
        raise GymError(f"{len(owners)} instances have datasets. Name the manifest's in its 'dataset_owner'.")
    (owner,) = owners
    users = (one for one in instances.values() if one.type == AGENTS and one.ref("resources_server") == owner.name)
    agent = owner if owner.type == AGENTS else next(users, None)
    if agent is None:
        raise GymError(f"No agent uses '{owner.name}', which has the datasets.")
    resources = instances.get(agent.ref("resources_server") or "")
    return {
        "resources_server": resources and resources.implementation,
        "agent_server": agent.implementation,
        "model_server": agent.ref("model_server"),
        "grading_mode": resources and resources.fields.get("grading_mode"),
        "datasets": [one.model_dump(include=set(_Dataset.model_fields)) for one in datasets_of(owner)],
    }


@dataclass(frozen=True)
class Finding:
    instance: str
    message: str
    is_error: bool = True


def set_aside_unplayable(composed: Composed, roots: Roots) -> list[str]:
    """Take out what is right in NeMo Gym but refused by a run here, so that the rest is checked. Return warnings."""
    values, reasons, catalog = composed.values, [], Catalog(roots, with_configs=False)
    instances = complete_instances(values)
    if values.pop(_DRIVER, None):
        reasons.append(f"Cannot use '{_DRIVER}': {REFUSED[_DRIVER]}.")
    for model in of_type(instances, MODELS):
        if model.fields.pop("use_completions_api", None):
            reasons.append(f"{model.path}: cannot use use_completions_api, since every model here is sent a chat.")
    for server in foreign_environment_servers(instances):
        server.fields[SET_ASIDE] = True
        reasons.append(why_foreign(server))
    for agent in of_type(instances, AGENTS):
        if not (policy_field(agent) or catalog.candidates("agents", agent.implementation)):
            agent.fields["model_server"] = ref(MODELS, POLICY_MODEL)
            reasons.append(why_unrecorded(agent))
    return [f"A run of it is refused. {reason}" for reason in reasons]


class NotComposed(GymError):
    """The configs cannot be merged and resolved, so no block was looked at."""


def check_server_types(keywords: Mapping[str, Any], ignored: Sequence[str]) -> tuple[int, list[Finding]]:
    """Return the number of instances, and the findings except those about a value that holds an `ignored` text."""
    try:
        composed, roots = gather(keywords, as_instances=True)
        findings = [Finding("the run", warning, False) for warning in set_aside_unplayable(composed, roots)]
        settings, instances = to_settings(composed), complete_instances(composed.values)
        catalog = Catalog(roots, with_configs=False)
        translator = Translator(catalog, settings, instances, composed.values)
    except GymError as error:
        raise NotComposed(str(error)) from error
    runnables = translator.runnables()
    for instance in [*runnables, *of_type(instances, MODELS)]:
        try:
            if instance.type == MODELS:
                chosen = translator.model(instance.name)
                assert isinstance(chosen, ModelSettings)  # The command line gives no instance of Model.
                build_model(model_entry(catalog, chosen), chosen)
            else:
                findings += _check_pair(catalog, settings, translator.selection(instance, runnables))
        except GymError as error:
            findings += (Finding(instance.name, message) for message in _messages(error, ignored))
    findings += [Finding(name.partition(".")[0], f"{name} has no effect here.", False) for name in translator.unused]
    return len(instances), findings


def _check_pair(catalog: Catalog, settings: Settings, selection: Selection) -> Iterator[Finding]:
    workload = build_workload(catalog, settings, selection, [selection])
    if selection.placement in (HOSTED, "venv", "url"):
        name = workload.names.agent if selection.is_hosted_agent else workload.names.resources
        yield Finding(name, "Its class is not imported here, so its fields were not checked.", False)


def _messages(error: GymError, ignored: Sequence[str]) -> Iterator[str]:
    cause = error.__context__
    if not isinstance(cause, ValidationError):
        yield str(error)
        return
    subject = str(error).removesuffix(f"{explain(cause)}.")
    for finding in cause.errors():
        if finding["type"] == "missing" or not any(text in str(finding["input"]) for text in ignored):
            yield f"{subject}'{'.'.join(map(str, finding['loc']))}': {finding['msg']}."
