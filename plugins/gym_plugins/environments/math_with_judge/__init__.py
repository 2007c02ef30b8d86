"""NeMo Gym's `math_with_judge`: math-verify, and optionally a judge for the answers that it rejects."""
