"""Unmodified NeMo Gym resources servers and agents, as child processes."""
