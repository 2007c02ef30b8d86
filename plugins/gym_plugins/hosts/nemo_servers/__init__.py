"""Unmodified NeMo Gym resources servers, as child processes."""
