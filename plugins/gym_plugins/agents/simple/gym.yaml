agents:
  simple:
    target: gym_plugins.agents.simple.agent:Simple
    description: Calls the model, runs its tool calls in order, and passes on the environment's replies
    aliases: [simple_agent]
