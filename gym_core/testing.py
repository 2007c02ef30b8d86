"""For a plugin's tests: a scripted model, a one-line episode, and the contract checks.

Under pytest, `play` and `check_contracts` are also fixtures, which find the plugin that the test belongs to.
"""

from gym_core.authoring.checks import check_contracts, play
from gym_core.authoring.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call", "check_contracts", "play"]
