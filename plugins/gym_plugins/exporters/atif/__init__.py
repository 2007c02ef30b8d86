"""The exporter `atif`: Harbor's trajectory format."""
