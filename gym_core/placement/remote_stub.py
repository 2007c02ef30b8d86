"""The placeholder for an environment whose code is not imported in this process."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict

from gym_core.contracts.environment import Environment
from gym_core.episode.workload import Workload

if TYPE_CHECKING:
    from gym_core.http.client import ServerClient


@dataclass(frozen=True)
class Traits:
    """The methods and tools of an environment's class, whether that is here or on a server."""

    methods: frozenset[str]
    """The optional methods that it defines, `schema` for a `TaskData`, and `unknown_tools` if it takes those."""
    tools: list[dict[str, Any]]

    @classmethod
    def of(cls, workload: Workload) -> "Traits":
        if issubclass(workload.environment, RemoteStub) and workload.environment.served_traits:
            return workload.environment.served_traits
        methods = {name for name in ("tasks", "prepare", "setup", "call_tool", "reply") if workload.defines(name)}
        if workload.environment.TaskData:
            methods.add("schema")
        if workload.environment.takes_unknown_tools:
            methods.add("unknown_tools")
        return cls(frozenset(methods), [one.spec for one in workload.tools.values()])


class RemoteStub(Environment):
    """An environment that accepts any option. The clients of remote environments are its subclasses."""

    class Config(BaseModel):
        model_config = ConfigDict(extra="allow")

    client: ClassVar["ServerClient"]
    served_traits: ClassVar[Traits | None] = None
    plays_without_task: ClassVar[bool] = False
    """True if an episode that is not graded can be played with no task, although the class has a `setup`."""
    metrics_client: ClassVar["ServerClient | None"] = None
    """The client of a server that computes its own metrics, which must therefore be asked for them."""
