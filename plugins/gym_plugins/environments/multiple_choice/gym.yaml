environments:
  multiple_choice:
    target: gym_plugins.environments.multiple_choice.environment:MultipleChoice
    description: Questions with one right option, picked by letter or by its text; a hedge picks none
    domain: knowledge
    tags: [single-turn, multiple-choice, mcq]
    data: tasks.jsonl
    cases: cases.jsonl
    license: Apache-2.0

resources_servers:
  mcqa:
    target: gym_plugins.environments.multiple_choice.mcqa:Mcqa
    description: Multiple-choice questions with NeMo Gym's rows, grading modes and rewards
    domain: knowledge
    tags: [single-turn, multiple-choice, mcq]
    data: mcqa_tasks.jsonl
    cases: mcqa_cases.jsonl
    license: Apache-2.0

benchmarks:
  mmlu_pro:
    description: MMLU-Pro's test set, 12,032 questions in 14 categories with up to ten options
    domain: knowledge
    tags: [single-turn, multiple-choice]
    environment: multiple_choice
    options: {instruction: ""}
    source:
      url: https://huggingface.co/datasets/TIGER-Lab/MMLU-Pro/resolve/b189ec765aa7ed75c8acfea42df31fdae71f97be/data/test-00000-of-00001.parquet
      sha256: 0e24a191921c2f453518a537a8b2117bd137e7714d4ef1565e9ba06c1ecb9ad8
    mapping: gym_plugins.environments.multiple_choice.mappings:mmlu_pro
    prompt:
      # The opening is the authors', from TIGER-AI-Lab/MMLU-Pro (Apache-2.0).
      user: "The following are multiple choice questions (with answers) about {category}. Think step by step and then \
        finish your answer with \"the answer is (X)\" where X is the correct letter choice.\n\nQuestion: {question}"
    repeats: 1
    subsets: [category]
    cases: benchmark_cases.jsonl
    license: MIT
    citation: "Wang et al. 2024, MMLU-Pro: A More Robust and Challenging Multi-Task Language Understanding Benchmark, arXiv:2406.01574"
  mmlu:
    description: MMLU's test set, 14,042 four-option questions in 57 subjects
    domain: knowledge
    tags: [single-turn, multiple-choice]
    environment: multiple_choice
    source:
      url: https://huggingface.co/datasets/cais/mmlu/resolve/c30699e8356da336a370243923dbaf21066bb9fe/all/test-00000-of-00001.parquet
      sha256: 74a41822ce7d3def56e1682f958469c04642a5336a5ce912fa375fdb90fb25d7
    mapping: gym_plugins.environments.multiple_choice.mappings:mmlu
    prompt: &think
      user: "Work through this multiple-choice question step by step.\n\n{question}"
    repeats: 1
    subsets: [subject]
    cases: benchmark_cases.jsonl
    license: MIT
    citation: Hendrycks et al. 2021, Measuring Massive Multitask Language Understanding, arXiv:2009.03300
  gpqa:
    description: GPQA Diamond, 198 graduate-level questions in biology, chemistry and physics (gated)
    domain: knowledge
    tags: [single-turn, multiple-choice, science]
    environment: multiple_choice
    source:
      url: https://huggingface.co/datasets/Idavidrein/gpqa/resolve/633f5ee89ab8ad4522a9f850766b73f62147ffdd/gpqa_diamond.csv
      access: Accept the terms at https://huggingface.co/datasets/Idavidrein/gpqa and log in to that account with hf auth login, or set HF_TOKEN.
    mapping: gym_plugins.environments.multiple_choice.mappings:gpqa
    prompt: *think
    repeats: 8
    subsets: [subject]
    cases: benchmark_cases.jsonl
    license: CC-BY-4.0
    citation: "Rein et al. 2023, GPQA: A Graduate-Level Google-Proof Q&A Benchmark, arXiv:2311.12022"
