"""Python code, graded by running it in a sandbox: the `code` environment, its benchmarks and a preset."""
