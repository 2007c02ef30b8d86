"""The `gsm8k` benchmark: grade-school word problems, graded by the `math` environment."""
