"""The `services` of a submit file: what runs beside the evaluation."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gym_plugins.executors.slurm.fields import Arguments, Block, Count, Line, Mount, Name, Port, Variables


class HealthCheck(Block):
    path: str = Field(default="/health", pattern=r"^/\S*$")
    port: Port | None = None
    timeout_seconds: Count = 1800


class Service(Block):
    container: Line | None = None
    placement: str | None = None
    node_pool: str | None = None
    health_check: HealthCheck | None = None
    env: Variables = Field(default={})
    mounts: list[Mount] = Field(default=[])
    pre_command: str = ""
    port: Port = 8000

    @model_validator(mode="after")
    def _check_mounts(self) -> Self:
        if self.mounts and not self.container:
            raise ValueError("has mounts, but no container")
        return self


class ModelService(Service):
    model: Line
    served_model_name: Line | None = None
    allow_unauthenticated: bool = False
    """If true, the job makes no key for the service, and any user of the cluster can call it."""


class Vllm(ModelService):
    type: Literal["vllm"]
    tensor_parallel_size: Count = 1
    pipeline_parallel_size: Count = 1
    number_of_instances: Count = 1
    trust_remote_code: bool = False
    use_ray_serve: bool = False
    """Without effect: a run balances its calls over several servers itself."""
    data_parallel_rpc_port: Port = 13345
    extra_args: Arguments = ""


class Disaggregated(ModelService):
    """Prefill and decode on nodes of their own, behind vllm-router."""

    type: Literal["vllm_pd"]
    prefill: Vllm
    decode: Vllm
    server_per_node: bool = False
    nixl_side_channel_port: Port = 5600
    prefill_policy: Line = "cache_aware"
    decode_policy: Line = "cache_aware"
    intra_node_data_parallel_size: Count = 1
    request_timeout_secs: Count = 86400
    log_level: Line = "error"
    kv_connector: Line = "NixlConnector"
    kv_load_failure_policy: Line = "fail"

    @model_validator(mode="before")
    @classmethod
    def _hand_down(cls, given: Any) -> Any:
        port = str(given.get("port", 8000))
        keys = "container", "model", "served_model_name", "allow_unauthenticated"
        shared = {key: given[key] for key in keys if key in given}
        for offset, tier in enumerate(("prefill", "decode"), 1):
            if isinstance(given.get(tier), dict) and port.isdecimal():
                ports = {"port": int(port) + offset, "data_parallel_rpc_port": 13344 + offset}
                given = given | {tier: {"type": "vllm", **shared, **ports, **given[tier]}}
        return given

    @model_validator(mode="after")
    def _check_tiers(self) -> Self:
        if not (self.prefill.node_pool and self.decode.node_pool):
            raise ValueError("needs a node_pool for prefill, and one for decode")
        if {self.prefill.allow_unauthenticated, self.decode.allow_unauthenticated} != {self.allow_unauthenticated}:
            raise ValueError("takes allow_unauthenticated for itself and both of its tiers, and not for one tier")
        if self.server_per_node and self.prefill.number_of_instances * self.decode.number_of_instances > 1:
            raise ValueError("has server_per_node, so the number_of_instances of each tier must be 1")
        return self


class Ray(Service):
    type: Literal["ray"]
    port: Port = 6379
    node_pools: list[Name] = Field(default=[])
    resources: dict[str, dict[str, float]] = Field(default={})
    num_cpus: int | None = Field(default=None, ge=0)
    num_gpus: int | None = Field(default=None, ge=0)
    extra_args: Arguments = ""

    @model_validator(mode="after")
    def _check_pools(self) -> Self:
        if self.node_pool:
            raise ValueError("takes a list, node_pools, in place of node_pool")
        if stray := self.resources.keys() - self.node_pools:
            raise ValueError(f"has resources for '{min(stray)}', which is not among its node_pools")
        return self


AnyService = Annotated[Vllm | Disaggregated | Ray, Field(discriminator="type")]
