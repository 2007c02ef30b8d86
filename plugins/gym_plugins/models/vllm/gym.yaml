model_types:
  vllm:
    target: gym_plugins.models.vllm.model:Vllm
    programs: [vllm]
    description: Starts vllm serve on this machine for a Hub id or a checkpoint, and stops it afterwards
    aliases: [local_vllm_model]
  genrm_model:
    target: gym_plugins.models.vllm.genrm:GenRM
    description: A generative reward model that compares two answers, at a URL or started with vllm serve
