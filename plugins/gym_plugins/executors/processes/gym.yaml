executors:
  processes:
    target: gym_plugins.executors.processes.executor:Processes
    description: Worker processes on this machine, by default one for each core
    tags: [default]
    license: Apache-2.0
