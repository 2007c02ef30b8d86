"""Which environment a row goes to, by NeMo Gym's rules."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gym_core.config.settings import Settings
from gym_core.nemo.blocks import RELAYS, RESOURCES, Instance
from gym_core.nemo.library import DEFAULT_AGENT
from gym_core.store.rows import RELAY_ENDING, Names, flat_row


def names_in(player: Instance, instances: Mapping[str, Instance]) -> Names:
    """The instances that belong with an agent, or with a resources server that has none. Those missing are made up."""
    if player.type == RESOURCES:
        usual = Names.usual(player.name.removesuffix("_resources_server"), DEFAULT_AGENT)
        return dataclasses.replace(usual, resources=player.name)
    relays = (one for one in instances.values() if one.type == RELAYS and one.ref("agent_server") == player.name)
    relay = next(relays, None)
    resources = player.ref("resources_server") or (relay and relay.ref("resources_server")) or ""
    if relay is None:
        return Names(resources, player.name, (player.stem or player.implementation) + RELAY_ENDING)
    return Names(resources, player.name, relay.name, relay.implementation)


def addressees(row: Mapping[str, Any], settings: Settings) -> list[str]:
    """The names that a row is sent to: environments, or instances of any type. Empty if it says nothing."""
    row = flat_row(row)
    reference, typed = row.get("agent_ref"), row.get("_ng_task_id")
    taskset = typed.get("taskset") if isinstance(typed, dict) else None
    said = [
        row.get("environment"),
        settings.environment_server_routes.get(taskset) if isinstance(taskset, str) else None,
        reference.get("name") if isinstance(reference, dict) else None,
        row.get("task_source"),
        row.get("_ng_environment_server"),
    ]
    names = [name for name in said if name and isinstance(name, str)]
    if fanned := next((settings.fan_out[name] for name in names if name in settings.fan_out), None):
        return fanned
    mapped = [settings.agent_map[name] for name in (*names, "_default") if name in settings.agent_map]
    return [*mapped, *names][:1]
