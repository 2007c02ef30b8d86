"""The exporter `inspect`: an Inspect evaluation log."""
