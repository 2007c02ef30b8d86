storages:
  hf:
    target: gym_plugins.storages.hf_storage.storage:Hub
    description: Datasets on the Hugging Face Hub, with their subsets and splits
    aliases: [huggingface]
    extra: hf
    license: Apache-2.0
