"""The exporter `atif`: Harbor's trajectory format."""

from gym_plugins.exporters.atif.turns import model_of, step_rewards_of

__all__ = ["model_of", "step_rewards_of"]
