resources_servers:
  math_with_judge:
    target: gym_plugins.environments.math_with_judge.environment:MathWithJudge
    description: Boxed math answers, graded by math-verify and optionally a judge model, by NeMo Gym's rules
    domain: math
    tags: [single-turn, latex, symbolic, llm-judge]
    license: Apache-2.0
    data: tasks.jsonl
    cases: cases.jsonl
