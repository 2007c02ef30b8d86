rewards:
  format:
    target: gym_plugins.rewards.format.reward:Format
    description: A cost of -1 for an episode that is cut off, gives no answer, leaks markup or lacks a required form
    license: Apache-2.0
