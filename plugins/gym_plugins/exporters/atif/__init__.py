"""The exporter `atif`: Harbor's trajectory format."""

from gym_plugins.exporters.atif.turns import step_rewards_of

__all__ = ["step_rewards_of"]
