"""The exporters `mlflow` and `wandb`."""
