storages:
  gitlab:
    target: gym_plugins.storages.gitlab_storage.storage:GitLab
    description: Datasets in a GitLab project's model registry, where NeMo Gym keeps them
    license: Apache-2.0
