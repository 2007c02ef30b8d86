environments:
  judge:
    target: gym_judge.environment:Judge
    needs: [judge]
    description: Free-form answers, graded by a judge model against a reference or a weighted rubric
    domain: knowledge
    tags: [single-turn, llm-judge, rubric]
    license: Apache-2.0
    data: tasks.jsonl
    cases: cases.jsonl
resources_servers:
  equivalence_llm_judge:
    target: gym_judge.preset:EquivalenceJudge
    needs: [judge]
    description: Short answers that a judge model compares with the expected one, by NeMo Gym's rules
    domain: knowledge
    tags: [single-turn, llm-judge]
    license: Apache-2.0
    data: preset_tasks.jsonl
    cases: preset_cases.jsonl
rewards:
  rubric:
    target: gym_judge.rubric:Rubric
    needs: [judge]
    description: The share of a rubric's criteria that a judge model finds true of the episode, from 0 to 1
    tags: [llm-judge, rubric]
    license: Apache-2.0
  ranking:
    target: gym_judge.ranking:Ranking
    needs: [judge]
    description: The share of its comparisons with the task's other rollouts that a rollout wins before a judge model
    tags: [llm-judge, group]
    license: Apache-2.0
benchmarks:
  simpleqa:
    description: SimpleQA, 4,326 short factual questions, judged as correct, incorrect or not attempted
    domain: knowledge
    tags: [single-turn, llm-judge, factuality]
    environment: judge
    source:
      url: https://openaipublic.blob.core.windows.net/simple-evals/simple_qa_test_set.csv
      sha256: feee3f7e7db3617e94e8fcf1977b756ec420ef8568f4e0fcbbe0e92e9d5fc032
    mapping: gym_judge.simpleqa:to_task
    repeats: 1
    subsets: [topic]
    cases: simpleqa_cases.jsonl
    license: MIT
    citation: Wei et al. 2024, Measuring short-form factuality in large language models, arXiv:2411.04368
