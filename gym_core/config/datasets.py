"""An entry of `datasets` in a server block."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gym_core.config.servers import Instance
from gym_core.errors import GymError, explain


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
