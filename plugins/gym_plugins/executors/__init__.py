"""The built-in ways to spread a run over processes, nodes and jobs."""
