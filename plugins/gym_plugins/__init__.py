"""The built-in plugins, by kind. Each folder with a `gym.yaml` is one, and the build gives it an entry point."""
