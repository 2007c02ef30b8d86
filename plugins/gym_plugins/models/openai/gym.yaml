model_types:
  openai:
    target: gym_plugins.models.openai.model:OpenAI
    description: OpenAI, or any other server of the Responses API
    aliases: [openai_model]
  azure_openai_model:
    target: gym_plugins.models.openai.azure:Azure
    description: A deployment of Azure OpenAI, over Chat Completions
