"""The hooks that a plugin may implement.

The hooks that offer components return a mapping from names to descriptions, in the shape of the section of
`gym.yaml` with the same name. A description's `target`, `"module:Name"`, is imported only on use.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from gym_core.schema.rollout import Rollout

PROJECT = "gym_core"
API_VERSION = 1
"""The version of the interface that plugins are written against."""

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

Descriptions = Mapping[str, Mapping[str, Any]] | None


@hookspec
def gym_environments() -> Descriptions:
    """Offer environments."""


@hookspec
def gym_resources_servers() -> Descriptions:
    """Offer presets: environments under the name, and with the rewards, of a NeMo Gym resources server."""


@hookspec
def gym_benchmarks() -> Descriptions:
    """Offer benchmarks."""


@hookspec
def gym_rewards() -> Descriptions:
    """Offer rewards."""


@hookspec
def gym_agents() -> Descriptions:
    """Offer agents."""


@hookspec
def gym_model_types() -> Descriptions:
    """Offer model types."""


@hookspec
def gym_sandboxes() -> Descriptions:
    """Offer sandboxes."""


@hookspec
def gym_executors() -> Descriptions:
    """Offer executors."""


@hookspec
def gym_exporters() -> Descriptions:
    """Offer exporters."""


@hookspec
def gym_storages() -> Descriptions:
    """Offer storages."""


@hookspec
def gym_task_sources() -> Descriptions:
    """Offer task sources."""


@hookspec
def gym_commands() -> Descriptions:
    """Offer commands of `gym`."""


@hookspec
def gym_rollout_finished(rollout: "Rollout") -> None:
    """Observe a rollout, scored or failed, once it is stored. This runs on the run's event loop, so be quick."""
