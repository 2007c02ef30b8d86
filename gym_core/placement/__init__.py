"""Environments in other processes and venvs."""
