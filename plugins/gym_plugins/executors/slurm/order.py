"""What a submit file asks for. Its keys are NeMo Gym's."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from gym_plugins.executors.slurm.fields import Block, Count, Duration, Hostname, Line, Mount, Name, Options, Variables
from gym_plugins.executors.slurm.services import AnyService, Disaggregated, ModelService, Ray, Service

_OF_THE_JOB = ("output", "output_jsonl_fpath", "shard")
_OF_THE_POLICY = ("policy_base_url", "model_url", "policy_model_name", "model")


class Pool(Block):
    partition: Line | None = None
    nodes: Count = 1
    ntasks_per_node: Count = 1
    gpus_per_node: int | None = Field(default=None, ge=0)
    extra_args: Options = Field(default={})


class Compute(Block):
    type: Literal["slurm"]
    account: Line | None = None
    hostname: Hostname | None = None
    walltime: Duration | None = None
    node_pools: dict[Name, Pool] = Field(default={})
    extra_args: Options = Field(default={})

    @model_validator(mode="after")
    def _check_pools_agree(self) -> Self:
        asked: dict[str, Any] = {}
        for pool in self.node_pools.values():
            for key, value in [*pool.model_dump(exclude={"nodes", "extra_args"}).items(), *pool.extra_args.items()]:
                if asked.setdefault(key, value) != value:
                    raise ValueError(f"has node_pools that differ in {key}, of which a Slurm job has only one")
        return self

    @property
    def pool(self) -> Pool:
        """All of them as one, which is what Slurm is asked for."""
        pools = list(self.node_pools.values()) or [Pool()]
        options = {key: value for one in pools for key, value in one.extra_args.items()}
        return pools[0].model_copy(update={"nodes": sum(one.nodes for one in pools), "extra_args": options})

    def nodes_of(self, pool: str | None) -> range:
        """By their place in the allocation. The pools take theirs in the order of the file."""
        start = 0
        for name, one in self.node_pools.items():
            if name == pool:
                return range(start, start + one.nodes)
            start += one.nodes
        return range(self.pool.nodes)


class Budget(Block):
    max_retries: int = Field(default=3, ge=0)
    max_walltime: Duration | None = None


class Benchmark(Block):
    prepare: dict[str, Any] = Field(default={})
    run: dict[str, Any] = Field(default={})
    command: str | None = Field(default=None, min_length=1)
    resumable: Budget | bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.command and (self.run or self.resumable):
            raise ValueError("has a command in place of gym eval run, so it takes neither run nor resumable")
        if not (self.command or self.run):
            raise ValueError("needs run, with settings such as {benchmark: gsm8k}, or a command")
        return self

    @property
    def budget(self) -> Budget:
        return self.resumable if isinstance(self.resumable, Budget) else Budget()


class Install(Block):
    repo: Line
    ref: Line = Field(pattern="^[^-]")


class Driver(Block):
    container: Line | None = None
    gym_install: Install | None = None
    policy_model: str | None = None
    policy_host: Line = "localhost"
    policy_model_type: str = "openai_model"
    env: Variables = Field(default={})
    mounts: list[Mount] = Field(default=[])
    benchmarks: dict[Name, Benchmark] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_container(self) -> Self:
        if self.gym_install and "container" not in self.model_fields_set:
            self.container = "python:3.12"
        if self.mounts and not self.container:
            raise ValueError("has mounts, but no container")
        return self


class Job(Block):
    output_path: Line


class Order(Block):
    services: dict[Name, AnyService] = Field(default={})
    compute: dict[Name, Compute] = Field(min_length=1, max_length=1)
    driver: Driver
    job: Job
    otel: dict[str, Any] = Field(default={}, exclude=True)
    """Accepted, and not acted on."""

    @property
    def cluster(self) -> Compute:
        return next(iter(self.compute.values()))

    def every_service(self) -> Iterator[tuple[str, Service]]:
        """With the tiers, each by its place in the file."""
        for name, service in self.services.items():
            yield f"services.{name}", service
            if isinstance(service, Disaggregated):
                yield from ((f"services.{name}.prefill", service.prefill), (f"services.{name}.decode", service.decode))

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for place, service in self.every_service():
            _check_among(f"{place}.placement", service.placement, list(self.compute))
            for pool in service.node_pools if isinstance(service, Ray) else [service.node_pool]:
                _check_among(f"{place}.node_pool", pool, list(self.cluster.node_pools))
        models = [name for name, service in self.services.items() if isinstance(service, ModelService)]
        _check_among("driver.policy_model", self.driver.policy_model, models)
        for name, benchmark in self.driver.benchmarks.items():
            if refusal := refusal_of(benchmark.run, has_policy=bool(self.driver.policy_model)):
                raise ValueError(f"'driver.benchmarks.{name}.run' {refusal}")
        return self


def refusal_of(settings: dict[str, Any], has_policy: bool = False) -> str | None:
    """What is wrong with the settings of a run, in a job."""
    for key in settings:
        if key in _OF_THE_JOB:
            return f"cannot set {key}, which the job decides. See --output-path and --shards"
        if key in _OF_THE_POLICY and has_policy:
            return f"sets {key}, and so does driver.policy_model. Remove one"
    return None


def _check_among(place: str, name: str | None, known: list[str]) -> None:
    if name is not None and name not in known:
        raise ValueError(f"'{place}' is '{name}', and the file has {', '.join(known) or 'none to choose from'}")
