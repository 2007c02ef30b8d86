model_types:
  replay:
    target: gym_plugins.models.replay.model:Replay
    description: Answers from a saved run or from a file of model outputs, with no model
