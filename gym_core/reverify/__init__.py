"""Grading a stored run again. The result is a run like any other, made by the same machinery."""

from gym_core.reverify.command import Reverification, Reverified

__all__ = ["Reverification", "Reverified"]
