environments:
  ifbench_checkers:
    target: gym_plugins.benchmarks.ifbench.environment:IFBench
    description: Follow instructions on counts, ratios, words and format, checked by IFBench's own checkers
    domain: instruction_following
    tags: [single-turn, format]
    license: Apache-2.0
    prompt: &as_it_is
      user: "{prompt}"

benchmarks:
  ifbench:
    description: IFBench, 300 prompts with 58 kinds of verifiable instruction that IFEval lacks
    domain: instruction_following
    tags: [single-turn, format]
    environment: ifbench_checkers
    source:
      url: https://raw.githubusercontent.com/allenai/IFBench/db69a6f05689830b0068b8f1529ebcfd2f3b164c/data/IFBench_test.jsonl
      sha256: a2bf7b8e7ed11d39c65b4ec781da8b99663ed0121f97033d70fcecb61f8a9d85
    prompt: *as_it_is
    repeats: 1
    license: ODC-By-1.0
    citation: Pyatkin et al. 2025, Generalizing Verifiable Instruction Following, arXiv:2507.02833
