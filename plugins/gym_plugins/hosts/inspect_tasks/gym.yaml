environments:
  inspect:
    target: gym_plugins.hosts.inspect_tasks.environment:InspectTask
    framework: inspect-ai>=0.3.298,<=0.3.299
    listing: gym_plugins.hosts.inspect_tasks.listing:installed_tasks
    max_steps: 1000
    description: Any Inspect task, played by its own solver and graded by its own scorer
    domain: agent
    tags: [inspect, adapter]
    license: Apache-2.0
