sandboxes:
  docker:
    target: gym_plugins.sandboxes.containers.sandbox:Docker
    description: A Docker container for each workspace, from the task's own image or Dockerfile
    tags: [container]
    license: Apache-2.0
  podman:
    target: gym_plugins.sandboxes.containers.sandbox:Podman
    description: A Podman container for each workspace, from the task's own image or Dockerfile
    tags: [container]
    license: Apache-2.0
