rewards:
  tool_errors:
    target: gym_plugins.rewards.tool_errors.reward:ToolErrors
    description: A cost between 0 and -1 for the tool calls that gave an error
    license: Apache-2.0
