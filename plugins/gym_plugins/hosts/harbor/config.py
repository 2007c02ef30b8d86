"""`task.toml`, as Harbor 0.26 reads it, and what of it is not supported here."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from gym_core import GymError
from gym_plugins.hosts.harbor.toml import Table, read_toml, tables, unknown_keys

SCHEMA = (1, 4)

_UNSUPPORTED = {
    "steps": "several steps",
    "collect": "collect hooks",
    "gpus": "GPUs",
    "tpu": "a TPU",
    "mcp_servers": "MCP servers",
    "skills_dir": "skills",
    "allowed_hosts": "an allowlist of hosts",
}
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Text = Annotated[str, BeforeValidator(_as_text), Field(pattern=r"^[^\x00]*$")]
Amount = Annotated[float, BeforeValidator(_no_boolean), Field(gt=0, lt=1e9)]
Seconds = Annotated[float, BeforeValidator(_no_boolean), Field(ge=0, lt=1e9)]
Variables = dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Text]
Network = Literal["public", "no-network", "allowlist"]


class HealthcheckTable(Table):
    command: Text
    interval_sec: Seconds = 5
    timeout_sec: Amount = 30
    start_period_sec: Seconds = 0
    start_interval_sec: Seconds = 5
    retries: int = 3


class MachineTable(Table):
    build_timeout_sec: Amount = 600
    docker_image: Annotated[str, Field(pattern=r"^(\w\S*)?$")] | None = None
    os: str = "linux"
    cpus: Amount | None = None
    memory_mb: Amount = 2048
    storage_mb: Amount = 2048
    workdir: Text | None = None
    env: Variables = Field(default_factory=dict)
    network_mode: Network = "public"
    allow_internet: bool | None = None
    gpus: int | None = None
    allowed_hosts: Any = None
    gpu_types: Any = None
    tpu: Any = None
    mcp_servers: Any = None
    skills_dir: Any = None
    healthcheck: HealthcheckTable | None = None

    @model_validator(mode="before")
    @classmethod
    def _older_sizes(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name in ("memory", "storage"):
            if name in data:
                if not (size := re.fullmatch(r"(\d+\.?\d*) ?([KMG])(I?B)?", str(data.pop(name)).strip().upper())):
                    raise ValueError(f'{name} should be a size such as "2G"; or write {name}_mb = 2048')
                megabytes = int(float(size[1]) * _MEGABYTES[size[2]])
                if data.setdefault(f"{name}_mb", megabytes) != megabytes:
                    raise ValueError(f"{name} and {name}_mb disagree")
        return data

    @model_validator(mode="after")
    def _older_network(self) -> Self:
        if self.allow_internet is False and "network_mode" not in self.model_fields_set:
            self.network_mode = "no-network"
        return self


class AgentTable(Table):
    timeout_sec: Amount = 3600
    """Harbor's default is no limit. Ours counts only the time of commands."""
    user: Text | None = None
    network_mode: Network | None = None
    allowed_hosts: Any = None


class VerifierTable(AgentTable):
    timeout_sec: Amount = 600
    env: Variables = Field(default_factory=dict)
    environment_mode: Literal["shared", "separate"] | None = None
    environment: MachineTable | None = None
    collect: Any = None

    @property
    def is_separate(self) -> bool:
        return self.environment_mode == "separate" or self.environment is not None


class SolutionTable(Table):
    env: Variables = Field(default_factory=dict)


class Artifact(Table):
    source: Text
    destination: Any = None
    exclude: list[Text] = Field(default_factory=list)
    service: str | None = None

    @field_validator("source")
    @classmethod
    def _check(cls, source: str) -> str:
        if ".." in (path := PurePosixPath(source)).parts or not path.name:
            raise ValueError("should name a file or a folder below /, without '..'")
        return source


class TaskConfig(Table):
    schema_version: Text | None = None
    version: Text | None = None
    task: dict[str, Any] | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    environment: MachineTable = Field(default_factory=MachineTable)
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    solution: SolutionTable = Field(default_factory=SolutionTable)
    artifacts: list[
        Annotated[Artifact, BeforeValidator(lambda one: {"source": one} if isinstance(one, str) else one)]
    ] = Field(default_factory=list)
    source: Any = None
    steps: Any = None
    multi_step_reward_strategy: Any = None

    @property
    def verifier_machine(self) -> MachineTable:
        return self.verifier.environment or self.environment


def read_config(file: Path) -> TaskConfig:
    """Read a `task.toml`. An unknown key that resembles no known one is left for the caller: Harbor ignores it too."""
    config = read_toml(file, TaskConfig)
    if features := list(_unsupported(config)):
        raise GymError(f"{file.name} asks for what is not supported: {', '.join(features)}")
    written = config.schema_version or config.version or "1"
    version = tuple(map(int, re.findall(r"\d{1,9}", written)[:2]))
    if version[:1] != SCHEMA[:1]:
        raise GymError(f"{file.name} has schema_version {written}, and only 1.x is supported")
    for key, hint in unknown_keys(config):
        if hint or version > SCHEMA:
            raise GymError(f"{file.name} has the unknown key {key}.{hint or f' Schema {written} is newer than 1.4.'}")
    if config.verifier.environment_mode == "shared" and config.verifier.environment:
        raise GymError(f'{file.name} has [verifier.environment] although environment_mode is "shared"')
    return config


def _unsupported(config: TaskConfig) -> Iterator[str]:
    for prefix, table in tables(config):
        for key, feature in _UNSUPPORTED.items():
            if getattr(table, key, None):
                yield f"{feature} ({prefix}{key})"
        if getattr(table, "network_mode", None) == "allowlist":
            yield f'{prefix}network_mode = "allowlist"'
        if isinstance(table, MachineTable) and table.os.lower() != "linux":
            yield f"a system other than Linux ({prefix}os)"
    for name, machine in (("agent", config.environment), ("verifier", config.verifier_machine)):
        if getattr(config, name).network_mode not in (None, "allowlist", machine.network_mode):
            yield f"a network that changes between phases ({name}.network_mode)"
    if any(one.service not in (None, "main") for one in config.artifacts):
        yield "another service's files (artifacts.service)"
