agents:
  command:
    target: gym_plugins.agents.command_agent.agent:Command
    programs: [bwrap]
    description: Runs any program as the agent, with the model behind the usual APIs and the tools over MCP
