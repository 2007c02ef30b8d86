"""Word problems that need a calculator: the demo, and an example of an environment with a tool."""
