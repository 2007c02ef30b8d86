"""What stands for an environment whose code is not imported here."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict

from gym_core.contracts.environment import Environment
from gym_core.episode.workload import Workload

if TYPE_CHECKING:
    from gym_core.http.client import ServerClient


@dataclass(frozen=True)
class Traits:
    """What an environment's class has, wherever that class is."""

    methods: frozenset[str]
    """The optional ones that it defines, and `schema` if it has a `TaskData`."""
    tools: list[dict[str, Any]]

    @classmethod
    def of(cls, workload: Workload) -> "Traits":
        if issubclass(workload.environment, RemoteStub) and workload.environment.served_traits:
            return workload.environment.served_traits
        methods = {name for name in ("tasks", "prepare", "setup", "call_tool", "reply") if workload.defines(name)}
        methods |= {"schema"} if workload.environment.TaskData else set()
        return cls(frozenset(methods), [one.spec for one in workload.tools.values()])


class RemoteStub(Environment):
    class Config(BaseModel):
        model_config = ConfigDict(extra="allow")

    client: ClassVar["ServerClient"]
    served_traits: ClassVar[Traits | None] = None
    metrics_client: ClassVar["ServerClient | None"] = None
    """To a server whose metrics are its own code, and so must be asked for."""
