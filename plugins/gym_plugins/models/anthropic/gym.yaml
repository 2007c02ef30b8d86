model_types:
  anthropic:
    target: gym_plugins.models.anthropic.model:Anthropic
    description: Anthropic's Messages API, with tools, thinking and prompt caching
