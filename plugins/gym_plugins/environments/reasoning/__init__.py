"""The task generators of the reasoning-gym library. Only child processes import the library itself."""
