environments:
  olympiad:
    target: gym_plugins.benchmarks.imo_answerbench.environment:Olympiad
    needs: [judge]
    description: Mathematics whose answers may be sets, functions or words, graded by rules and then by a judge model
    domain: math
    tags: [single-turn, competition, llm-judge]
    license: Apache-2.0
    prompt: &boxed
      user: "Work through this problem step by step, then give the final answer alone in \\boxed{{}}.\n\n{question}"
    data: tasks.jsonl
    cases: cases.jsonl

benchmarks:
  imo_answerbench:
    description: IMO-AnswerBench, version 2, with 400 olympiad problems that have short answers
    domain: math
    tags: [single-turn, competition, llm-judge]
    environment: olympiad
    source:
      url: https://raw.githubusercontent.com/google-deepmind/superhuman/a02069ef66dbae4c5b0713ba0dc144a35375558f/imobench/answerbench_v2.csv
      sha256: 275877a9d988d85278fad3a5f8a41d7f83393a60bf259531ec0a5161e6b21cf9
    loader: gym_plugins.benchmarks.imo_answerbench.loading:load
    prompt: *boxed
    repeats: 1
    subsets: [category]
    cases: cases.jsonl
    license: CC-BY-4.0
    citation: Luong et al. 2025, Towards Robust Mathematical Reasoning, EMNLP
