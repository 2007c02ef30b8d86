"""Comparing runs task by task: `pairing` matches their tasks, `significance` tests them, and `report` sums up."""
