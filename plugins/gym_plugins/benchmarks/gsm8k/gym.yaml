benchmarks:
  gsm8k:
    description: GSM8K's test set, 1,319 grade-school word problems with a whole number as the answer
    domain: math
    tags: [single-turn, word-problems]
    environment: math
    source:
      url: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl
      sha256: 3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14
    mapping: gym_plugins.benchmarks.gsm8k.mapping:to_task
    prompt:
      user: "Work through this problem step by step, then give the final number alone in \\boxed{{}}.\n\n{question}"
    repeats: 1
    cases: cases.jsonl
    license: MIT
    citation: Cobbe et al. 2021, Training Verifiers to Solve Math Word Problems, arXiv:2110.14168
