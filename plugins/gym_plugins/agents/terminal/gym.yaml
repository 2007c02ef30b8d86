agents:
  terminal:
    target: gym_plugins.agents.terminal.agent:Terminal
    description: Works through a long task with the environment's shell and editor, and compacts old turns to fit
    tags: [harbor, shell]
  oracle:
    target: gym_plugins.agents.terminal.controls:Oracle
    description: Runs each task's reference solution, with no model, and so should get the best reward
    tags: [harbor, control, reference]
  noop:
    target: gym_plugins.agents.terminal.controls:Noop
    description: Does nothing, with no model, and so should get the worst reward
    tags: [harbor, control]
