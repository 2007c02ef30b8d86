rewards:
  length_penalty:
    target: gym_plugins.rewards.length_penalty.reward:LengthPenalty
    description: A cost between 0 and -1 for the tokens that the model wrote, reasoning included
    license: Apache-2.0
