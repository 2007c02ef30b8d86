environments:
  exact_match:
    target: gym_plugins.environments.exact_match.environment:ExactMatch
    description: Questions with a short answer, compared as normalised text, by a regular expression or by F1
    domain: knowledge
    tags: [single-turn, short-answer, qa]
    data: tasks.jsonl
    cases: cases.jsonl
    license: Apache-2.0
