"""The tasks of Inspect, hosted on its own runner."""
