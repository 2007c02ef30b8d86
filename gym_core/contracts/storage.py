"""The contract of a storage."""

from gym_core.contracts.component import Component


class Storage(Component):
    """A service that keeps datasets."""
