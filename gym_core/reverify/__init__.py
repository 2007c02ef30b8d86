"""Grading a stored run again. The result is a run like any other, made by the same machinery."""
