sandboxes:
  apptainer:
    target: gym_plugins.sandboxes.apptainer.sandbox:Apptainer
    programs: [apptainer]
    description: An Apptainer container for each workspace, from the task's own image or Dockerfile, with no root or daemon
    tags: [linux, cluster]
    license: Apache-2.0
