"""NeMo Gym's server blocks: `<instance>.<server type>.<implementation>.<fields>`, and the refs between them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gym_core.config.settings import POLICY_MODEL, SERVER_TYPES, is_block
from gym_core.config.trees import Tree, walk
from gym_core.errors import GymError, did_you_mean, explain

RESOURCES, AGENTS, MODELS, ENVIRONMENT_SERVERS = SERVER_TYPES
JUDGE_FIELD = "judge_model_server"
JUDGE = "judge"
"""The name by which a judge's ref asks for the run's own judge. It need not be declared."""

_REF_TYPES = {"resources_server": RESOURCES, "model_server": MODELS, "agent_server": AGENTS, JUDGE_FIELD: MODELS}


@dataclass(frozen=True)
class Instance:
    """One server block of a config."""

    name: str
    type: str
    implementation: str
    fields: Tree

    @property
    def path(self) -> str:
        return f"{self.name}.{self.type}.{self.implementation}"

    @property
    def stem(self) -> str:
        """The name of an agent without its suffix, such as `_simple_agent`."""
        bare = self.name.removesuffix(self.implementation)
        return (bare if bare != self.name else self.name.removesuffix("_agent")).rstrip("_")

    def ref(self, field: str) -> str | None:
        """Return the name of the instance that a field refers to."""
        value = self.fields.get(field)
        return str(value["name"]) if isinstance(value, dict) and value.get("name") is not None else None

    def refs(self) -> Iterator[tuple[str, str, str]]:
        """Yield the dotted field, server type and instance name of each ref, at any depth."""
        for field, value in walk(self.fields):
            is_ref = field and isinstance(value, dict) and "name" in value and value.keys() <= {"type", "name"}
            if is_ref and (kind := value.get("type", _REF_TYPES.get(field))) in SERVER_TYPES:
                yield field, kind, str(value["name"])

    def block(self) -> Tree:
        return {self.type: {self.implementation: self.fields}}


def instances_in(tree: Mapping[str, Any]) -> dict[str, Instance]:
    """Return the instances in a tree, by name. Raises `GymError` for a block of another shape."""
    instances = {}
    for name, block in tree.items():
        if not is_block(block):
            continue
        found = [
            Instance(name, kind, str(implementation), fields or {})
            for kind in SERVER_TYPES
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
    """Return the instances, without blocks that only hold overrides for one that is not loaded, as `env.yaml` may."""
    return {
        name: one for name, one in instances_in(tree).items() if one.fields.get("entrypoint") or name == POLICY_MODEL
    }


def of_type(instances: Mapping[str, Instance], kind: str) -> list[Instance]:
    return [one for one in instances.values() if one.type == kind]


def judges_in(instances: Mapping[str, Instance]) -> set[str]:
    """Return the names of the models that are used as a judge, and as nothing else."""
    refs = [(field, name) for one in instances.values() for field, kind, name in one.refs() if kind == MODELS]
    return {name for _, name in refs} - {name for field, name in refs if field != JUDGE_FIELD} - {POLICY_MODEL}


def check_refs(instances: Mapping[str, Instance], models: Collection[str] = ()) -> None:
    """Refuse a ref to an instance that does not exist. `models` are given by settings, and so need no block."""
    for one in instances.values():
        for field, kind, name in one.refs():
            known = [other.name for other in of_type(instances, kind)]
            if kind == MODELS:
                known += [POLICY_MODEL, *models]
            if name not in known and (field, name) != (JUDGE_FIELD, JUDGE):
                flag = ", or give --judge-url" if field == JUDGE_FIELD else ""
                hint = did_you_mean(name, known, 0.8) or f" Add the file that defines it with --config{flag}."
                raise GymError(f"{one.path}.{field} names '{name}', but no such instance is under {kind}.{hint}")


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
    """The agent that gets its rows, if several use the resources server that declares it."""
    source: dict[str, Any] | None = None
    huggingface_identifier: dict[str, Any] | None = None
    gitlab_identifier: dict[str, Any] | None = None

    @property
    def remotes(self) -> list[dict[str, Any]]:
        """The places from which the dataset can be downloaded, each in the form of `source`."""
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


def ref(kind: str, name: str) -> Tree:
    return {"type": kind, "name": name}
