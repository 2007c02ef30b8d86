"""Competition math benchmarks: MATH-500, AIME and HMMT."""
