environments:
  calculator:
    target: gym_plugins.environments.calculator.environment:Calculator
    description: Generated word problems with large numbers, and a calculator to solve them with
    domain: math
    tags: [tools, generated, demo]
    license: Apache-2.0
    cases: cases.jsonl
