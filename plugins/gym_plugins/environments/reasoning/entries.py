"""The library's entries, `{question, answer, metadata}`, and the generators that they come from."""

import functools
import json
from collections.abc import Mapping
from importlib.resources import files
from importlib.util import find_spec
from types import MappingProxyType
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, field_validator

from gym_core import Task

# This is raised on import, so that the registry can report the command that installs the library.
if find_spec("reasoning_gym") is None:
    raise ModuleNotFoundError("No module named 'reasoning_gym'", name="reasoning_gym")

Entry = Mapping[str, Any]

OPEN_ENDED = ("boxnet", "graph_color", "propositional_logic", "rubiks_cube", "rush_hour")
"""The generators whose entries have no `answer`."""

UNLISTED = MappingProxyType({"propositional_logic": "any premise, restated or weakened, solves its tasks"})
"""The generators whose rows only the preset takes, each with the reason."""


@functools.cache
def generators() -> tuple[str, ...]:
    """Return the generators' names. They are read from the manifest, since the library takes seconds to import."""
    manifest = yaml.safe_load(files("gym_plugins.environments.reasoning").joinpath("gym.yaml").read_bytes())
    return tuple(manifest["environments"]["reasoning_gym"]["flavors"])


def check_generator(name: Any) -> str:
    if reason := UNLISTED.get(str(name)):
        raise ValueError(f"the generator '{name}' is left out, since {reason}")
    if name not in generators():
        raise ValueError(f"{name!r} is no generator; `gym list environments` shows them as reasoning_gym/NAME")
    return str(name)


class Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: str = Field(default="", description="The library's question.")
    metadata: dict[str, Any] = Field(description="The library's metadata. `source_dataset` names the generator.")
    answer: str | None = Field(default=None, validate_default=True, description="The library's answer.")

    @field_validator("metadata")
    @classmethod
    def _known(cls, metadata: dict[str, Any]) -> dict[str, Any]:
        if "source_dataset" not in metadata:
            raise ValueError("should have 'source_dataset', the name of a generator")
        if str(metadata["source_dataset"]) not in UNLISTED:
            check_generator(metadata["source_dataset"])
        return metadata

    @field_validator("answer")
    @classmethod
    def _present(cls, answer: str | None, info: Any) -> str | None:
        if answer is None and "metadata" in info.data and generator_of(info.data) not in OPEN_ENDED:
            raise ValueError("is needed for this generator")
        return answer


def entry_of(task: Task) -> Entry:
    return {"question": task.question, "answer": task.answer, "metadata": task.metadata}


def generator_of(entry: Entry) -> str:
    return str(entry["metadata"]["source_dataset"])


def solution_of(entry: Entry) -> str | None:
    """Return a right answer to an entry, or None. Entries of `boxnet` and `rush_hour` come with none."""
    metadata = entry["metadata"]
    if entry["answer"] is None and metadata.get("possible_answer"):
        return json.dumps(metadata["possible_answer"])
    known = (entry["answer"], metadata.get("example_correct_answer"), metadata.get("example_answer"))
    return next((str(one) for one in known if one is not None), None)
