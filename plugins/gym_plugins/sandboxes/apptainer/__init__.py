"""The sandbox `apptainer`."""
