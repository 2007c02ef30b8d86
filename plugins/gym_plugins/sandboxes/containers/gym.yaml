sandboxes:
  docker:
    target: gym_plugins.sandboxes.containers.sandbox:Docker
    programs: [docker]
    description: A Docker container for each workspace, from the task's own image or Dockerfile
    tags: [container]
    license: Apache-2.0
  podman:
    target: gym_plugins.sandboxes.containers.sandbox:Podman
    programs: [podman]
    description: A Podman container for each workspace, from the task's own image or Dockerfile
    tags: [container]
    license: Apache-2.0
