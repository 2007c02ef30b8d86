"""The executor `processes`: workers on this machine."""

from gym_plugins.executors.processes.executor import ProcessChannel

__all__ = ["ProcessChannel"]
