"""The model type `replay`: recorded answers."""
