"""Submitting runs to Slurm, and following them."""
