"""NeMo Gym's server blocks: `<instance>.<server type>.<implementation>.<fields>`, and the refs between them."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gym_core.config.trees import MISSING, Tree, merge, walk
from gym_core.errors import GymError, did_you_mean, explain

RESOURCES, AGENTS, MODELS, RELAYS = TYPES = (
    "resources_servers",
    "responses_api_agents",
    "responses_api_models",
    "environment_servers",
)
POLICY = "policy_model"
"""The instance of the run's own model. It need not be declared."""
JUDGE_FIELD = "judge_model_server"
JUDGE = "judge"
"""As the name in a judge's ref: the run's own judge. It need not be declared."""

_CARRIED_OVER = ("resources_server", "model_server", "datasets")
_REF_TYPES = {"resources_server": RESOURCES, "model_server": MODELS, "agent_server": AGENTS, JUDGE_FIELD: MODELS}
_ELSE_THE_POLICYS = re.compile(r"\$\{oc\.select:(judge_\w+), *\$\{policy_\w+\}\}")


@dataclass(frozen=True)
class Instance:
    name: str
    type: str
    implementation: str
    fields: Tree

    @property
    def path(self) -> str:
        return f"{self.name}.{self.type}.{self.implementation}"

    @property
    def stem(self) -> str:
        """An agent's name without the ending that says what it is."""
        bare = self.name.removesuffix(self.implementation)
        return (bare if bare != self.name else self.name.removesuffix("_agent")).rstrip("_")

    def ref(self, field: str) -> str | None:
        """The instance that a field names."""
        value = self.fields.get(field)
        return str(value["name"]) if isinstance(value, dict) and value.get("name") is not None else None

    def refs(self) -> Iterator[tuple[str, str, str]]:
        """The dotted field, server type and instance name of each ref, at any depth."""
        for field, value in walk(self.fields):
            is_ref = field and isinstance(value, dict) and "name" in value and value.keys() <= {"type", "name"}
            if is_ref and (kind := value.get("type", _REF_TYPES.get(field))) in TYPES:
                yield field, kind, str(value["name"])

    def block(self) -> Tree:
        return {self.type: {self.implementation: self.fields}}


def is_block(value: Any) -> bool:
    return isinstance(value, dict) and any(kind in value for kind in TYPES)


def instances_in(tree: Mapping[str, Any]) -> dict[str, Instance]:
    """The instances, by name. Raises `GymError` for a block of another shape."""
    instances = {}
    for name, block in tree.items():
        if not is_block(block):
            continue
        found = [
            Instance(name, kind, str(implementation), fields or {})
            for kind in TYPES
            if isinstance(block.get(kind), dict)
            for implementation, fields in block[kind].items()
        ]
        if len(found) > 1:
            paths = " and ".join(one.path for one in found[:2])
            raise GymError(f"An instance has one implementation, but there are both {paths}. Remove or respell one.")
        if not (found and isinstance(found[0].fields, dict)):
            raise GymError(f"'{name}' should have the form {name}.<server type>.<implementation>.<fields>.")
        instances[name] = found[0]
    return instances


def complete_instances(tree: Mapping[str, Any]) -> dict[str, Instance]:
    """Without the blocks that only hold overrides for an instance that was not loaded, as `env.yaml` may."""
    return {name: one for name, one in instances_in(tree).items() if one.fields.get("entrypoint") or name == POLICY}


def judges_in(instances: Mapping[str, Instance]) -> set[str]:
    """The models that are named as a judge, and as nothing else."""
    refs = [(field, name) for one in instances.values() for field, kind, name in one.refs() if kind == MODELS]
    return {name for _, name in refs} - {name for field, name in refs if field != JUDGE_FIELD} - {POLICY}


def without_policy_as_judge(value: Any, key: str = "") -> Any:
    """Return a config that asks for the run's judge wherever it has the policy stand in for one."""
    if key == JUDGE_FIELD and isinstance(value, dict) and value.get("name") == POLICY:
        return value | {"name": JUDGE}
    if isinstance(value, dict):
        return {name: without_policy_as_judge(child, name) for name, child in value.items()}
    if isinstance(value, str) and (found := _ELSE_THE_POLICYS.fullmatch(value)):
        return "${judge_base_url}" if found[1] == "judge_base_url" else f"${{oc.select:{found[1]},null}}"
    return value


def check_refs(instances: Mapping[str, Instance], models: Collection[str] = ()) -> None:
    """`models` are given by settings, and so need no block."""
    for one in instances.values():
        for field, kind, name in one.refs():
            known = [other.name for other in instances.values() if other.type == kind]
            known += [POLICY, *models] if kind == MODELS else []
            if name not in known and (field, name) != (JUDGE_FIELD, JUDGE):
                flag = ", or give --judge-url" if field == JUDGE_FIELD else ""
                hint = did_you_mean(name, known, 0.8) or f" Add the file that defines it with --config{flag}."
                raise GymError(f"{one.path}.{field} names '{name}', but no such instance is under {kind}.{hint}")


def follow_heirs(tree: Tree, heirs: Mapping[str, list[str]]) -> None:
    """Point each environment server whose agent was inherited at the one heir. Other refs stay as they are."""
    for relay in (one for one in instances_in(tree).values() if one.type == RELAYS):
        agent = relay.ref("agent_server") or ""
        living = [name for name in heirs.get(agent, ()) if name in tree]
        if agent not in tree and len(living) == 1:
            relay.fields["agent_server"]["name"] = living[0]


def swap_agents(tree: Tree) -> Tree:
    """An agent whose resources server is `???` is a template: it replaces every other that has one."""
    instances = instances_in(tree)
    agents = [one for one in instances.values() if one.type == AGENTS]
    templates = [one for one in agents if one.ref("resources_server") == MISSING]
    others = [one for one in agents if one.ref("resources_server") not in (None, MISSING)]
    if templates and not others and (alone := next((one for one in agents if one not in templates), None)):
        raise GymError(f"{alone.path} has no resources_server, so '{templates[0].name}' cannot take its place.")
    if not (templates and others):
        return tree
    if len(templates) > 1:
        raise GymError(f"'{templates[0].name}' and '{templates[1].name}' are both agent templates. Give only one.")
    template, renamed = templates[0], {}
    swapped = {key: value for key, value in tree.items() if key != template.name}
    for agent in others:
        name = renamed[agent.name] = "_".join(filter(None, (agent.stem, template.implementation)))
        fields = merge(template.fields, {key: agent.fields[key] for key in _CARRIED_OVER if key in agent.fields})
        del swapped[agent.name]
        overrides = _mapping(tree, name) if name != agent.name else {}
        same = agent.block() if agent.implementation == template.implementation else {}
        swapped[name] = merge(merge({AGENTS: {template.implementation: fields}}, same), overrides)
    for relay in (one for one in instances.values() if one.type == RELAYS):
        if (agent_name := relay.ref("agent_server")) in renamed:
            relay.fields["agent_server"]["name"] = renamed[agent_name]
    moved = {old: new for old, new in renamed.items() if old != new}
    return swapped | ({"agent_map": moved | _mapping(tree, "agent_map")} if moved else {})


def _mapping(tree: Tree, key: str) -> Tree:
    if not isinstance(value := tree.get(key) or {}, dict):
        raise GymError(f"'{key}' should be a mapping, since the agent that --agent-type swaps in is merged with it.")
    return value


class Dataset(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    name: str
    type: Literal["train", "validation", "example", "benchmark"]
    jsonl_fpath: str
    num_repeats: int = Field(1, ge=1)
    prompt_config: str | None = None
    prepare_script: str | None = None
    prepare_dependencies: list[str] | None = None
    agent: str | None = None
    """Which agent gets its rows, where several use the resources server that declares it."""
    source: dict[str, Any] | None = None
    huggingface_identifier: dict[str, Any] | None = None
    gitlab_identifier: dict[str, Any] | None = None

    @property
    def remotes(self) -> list[dict[str, Any]]:
        """Where it can be downloaded, in the form of `source`."""
        older = {"huggingface": self.huggingface_identifier, "gitlab": self.gitlab_identifier}
        return [self.source] if self.source else [{"type": kind, **where} for kind, where in older.items() if where]


def datasets_of(instance: Instance) -> list[Dataset]:
    listed = instance.fields.get("datasets") or []
    if not isinstance(listed, list):
        raise GymError(f"{instance.path}.datasets should be a list, with a dash before each entry.")
    datasets = []
    for index, entry in enumerate(listed):
        try:
            datasets.append(Dataset.model_validate(entry))
        except ValidationError as error:
            raise GymError(f"Bad dataset {instance.path}.datasets.{index}: {explain(error)}.") from None
    return datasets
