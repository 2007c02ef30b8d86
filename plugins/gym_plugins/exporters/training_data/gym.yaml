exporters:
  sft:
    target: gym_plugins.exporters.training_data.sft:Sft
    description: The conversations that reached a reward, for supervised fine-tuning with TRL
    tags: [training, trl, chat]
    license: Apache-2.0
  dpo:
    target: gym_plugins.exporters.training_data.dpo:Dpo
    description: The best and the worst rollout of each task, as preference pairs for TRL
    tags: [training, trl, preference]
    license: Apache-2.0
