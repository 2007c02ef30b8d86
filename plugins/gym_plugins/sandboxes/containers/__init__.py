"""The sandboxes docker and podman."""
