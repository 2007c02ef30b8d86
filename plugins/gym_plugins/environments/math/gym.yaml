environments:
  math:
    target: gym_plugins.environments.math.environment:Math
    description: Math problems with one final answer, boxed or plainly stated, graded exactly
    domain: math
    tags: [single-turn, latex, symbolic]
    data: tasks.jsonl
    cases: cases.jsonl
    license: Apache-2.0
