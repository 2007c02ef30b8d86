exporters:
  atif:
    target: gym_plugins.exporters.atif.exporter:Atif
    description: A folder of trajectories in Harbor's Agent Trajectory Interchange Format, with a manifest
    tags: [harbor, trajectories]
    license: Apache-2.0
