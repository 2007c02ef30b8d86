exporters:
  mlflow:
    target: gym_plugins.exporters.trackers.to_mlflow:Mlflow
    description: A run in MLflow, with its parameters, metrics and files. With --tracker, it is logged live
    tags: [tracker]
    license: Apache-2.0
    extra: mlflow
  wandb:
    target: gym_plugins.exporters.trackers.to_wandb:Wandb
    description: A run in Weights & Biases, online or offline, with its config, metrics, files and a table of rollouts. With --tracker, it is logged live
    tags: [tracker]
    license: Apache-2.0
    extra: wandb
