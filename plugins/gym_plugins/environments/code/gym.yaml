environments:
  code:
    target: gym_plugins.environments.code.environment:Code
    needs: [sandbox]
    description: Python functions against unit tests, and programs on standard input and output, in a sandbox
    domain: coding
    tags: [single-turn, python, sandbox]
    license: Apache-2.0
    data: data/tasks.jsonl
    cases: data/cases.jsonl

resources_servers:
  code_gen:
    target: gym_plugins.environments.code.code_gen:CodeGen
    needs: [sandbox]
    description: NeMo Gym's competitive programming environment, in a sandbox
    domain: coding
    tags: [single-turn, python, sandbox, nemo-gym]
    license: Apache-2.0
    data: data/code_gen_tasks.jsonl
    cases: data/code_gen_cases.jsonl

benchmarks:
  human_eval:
    description: HumanEval, 164 Python functions to complete from their docstrings
    domain: coding
    tags: [python, sandbox]
    environment: code
    source:
      url: https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d/data/HumanEval.jsonl.gz
      sha256: 1d49078ba3e2b196b9344535bef34a43021f038fad9561d6ee7c53450609a6a2
    mapping: gym_plugins.environments.code.benchmarks:human_eval
    prompt:
      user: "Complete this Python function. Reply with the whole function in one code block.\n\n```python\n{starter}```"
    repeats: 1
    cases: data/function_cases.jsonl
    license: MIT
    citation: Chen et al. 2021, Evaluating Large Language Models Trained on Code, arXiv:2107.03374

  mbpp:
    description: Sanitized MBPP, all 427 basic Python problems, with scores by split (mbpp/test has only the 257 of the test split)
    domain: coding
    tags: [python, sandbox]
    environment: code
    options: {timeout: 30}
    source:
      url: https://raw.githubusercontent.com/google-research/google-research/f46ca8374b4cddef97ca4208ad986049d74d296a/mbpp/sanitized-mbpp.json
      sha256: ca95deaa9a01ef0a6f439f88bcf0dd3db3563d22f22aad6cae04ebb9a8d8c8e9
    mapping: gym_plugins.environments.code.benchmarks:mbpp
    prompt:
      user: "{question}\nYour code should pass these tests:\n\n{test}\n\nReply with the code in one Python code block."
    repeats: 1
    subsets: [split]
    cases: data/function_cases.jsonl
    license: CC-BY-4.0
    citation: Austin et al. 2021, Program Synthesis with Large Language Models, arXiv:2108.07732
    flavors:
      test:
        description: Sanitized MBPP, the 257 problems of the test split, on which scores are usually published
        mapping: gym_plugins.environments.code.benchmarks:mbpp_test

  livecodebench:
    description: LiveCodeBench code generation (lite), the 175 contest problems that version 6 added
    extra: numpy
    domain: coding
    tags: [python, sandbox, competitive-programming]
    environment: code
    options: {timeout: 6, total_timeout: 240, memory_mb: 4096, preload: true, require_numpy: true}
    source:
      url: https://huggingface.co/datasets/livecodebench/code_generation_lite/resolve/0fe84c3912ea0c4d4a78037083943e8f0c4dd505/test6.jsonl
      sha256: bb4c364f71921c4495a6ad15abe1a927350b720009f4933e2e71f8af0f6fd1f5
    mapping: gym_plugins.environments.code.benchmarks:livecodebench
    prompt:
      user: "{question}\n\n{instruction}\nReply with the whole solution in one code block."
    repeats: 10
    subsets: [difficulty, platform]
    cases: data/program_cases.jsonl
    license: Creative Commons, by its data card; the problems are LeetCode's, AtCoder's and Codeforces'
    citation: "Jain et al. 2024, LiveCodeBench: Holistic and Contamination Free Evaluation of Large Language Models for Code, arXiv:2403.07974"
