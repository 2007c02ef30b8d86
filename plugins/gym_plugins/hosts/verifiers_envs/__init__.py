"""The environments `verifiers/NAME`: task sets and older `load_environment` packages, played by verifiers itself."""
