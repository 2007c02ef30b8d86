"""The `math` environment: problems with one final answer, graded exactly."""
