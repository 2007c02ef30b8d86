model_types:
  local:
    target: gym_plugins.models.local.model:Local
    description: A transformers model in this process, from a Hub id or a checkpoint folder
    tags: [transformers, embedded]
    extra: local
