benchmarks:
  math-500:
    description: MATH-500, competition problems in seven subjects and five levels
    domain: math
    tags: [single-turn, competition]
    environment: math
    source:
      # The file is kept in Git LFS, so raw.githubusercontent.com would give only its pointer.
      url: https://media.githubusercontent.com/media/openai/prm800k/7ecc794703b2877f63226f2477a49b34f9b25163/prm800k/math_splits/test.jsonl
      sha256: 35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132
    mapping: gym_plugins.benchmarks.math_benchmarks.mappings:math_500
    prompt: &boxed
      user: "Work through this problem step by step, then give the final answer alone in \\boxed{{}}.\n\n{question}"
    repeats: 1
    subsets: [subject, level]
    cases: cases.jsonl
    license: MIT
    citation: Hendrycks et al. 2021, Measuring Mathematical Problem Solving With the MATH Dataset, arXiv:2103.03874; the split is from Lightman et al. 2023, Let's Verify Step by Step, arXiv:2305.20050
  aime24:
    description: The 30 problems of the 2024 American Invitational Mathematics Examination, I and II
    domain: math
    tags: [single-turn, competition]
    environment: math
    source:
      url: https://huggingface.co/datasets/HuggingFaceH4/aime_2024/resolve/2fe88a2f1091d5048c0f36abc874fb997b3dd99a/data/train-00000-of-00001.parquet
      sha256: 26139847601a5037c237d5928b195e7260ca8074cf4f264b794af42847f79ccf
    mapping: gym_plugins.benchmarks.math_benchmarks.mappings:aime
    prompt: *boxed
    repeats: 32
    cases: cases.jsonl
    license: Not stated by the source; the problems are the Mathematical Association of America's
    citation: Mathematical Association of America, AIME I and II, 2024
  aime25:
    description: The 30 problems of the 2025 American Invitational Mathematics Examination, I and II
    domain: math
    tags: [single-turn, competition]
    environment: math
    source:
      url: https://huggingface.co/datasets/MathArena/aime_2025/resolve/c94da77eb22bbd6439e62a323bec18493a421302/data/train-00000-of-00001.parquet
      sha256: 9f9066ff48ad2e31f9bf1b1ac6d5e80693195f987985f2859f89dd25ffa51c2d
    mapping: gym_plugins.benchmarks.math_benchmarks.mappings:aime
    prompt: *boxed
    repeats: 32
    cases: cases.jsonl
    license: CC-BY-NC-SA-4.0
    citation: &matharena "Balunović et al. 2025, MathArena: Evaluating LLMs on Uncontaminated Math Competitions, arXiv:2505.23281"
  hmmt_feb25:
    description: The 30 final-answer problems of the Harvard-MIT Mathematics Tournament of February 2025
    domain: math
    tags: [single-turn, competition]
    environment: math
    source:
      url: https://huggingface.co/datasets/MathArena/hmmt_feb_2025/resolve/6fdc4277120810ff75aa22d2d5489b91f7a262a1/data/train-00000-of-00001.parquet
      sha256: ccca64d248b89dc0765e40b893fe4ebeab242226a4336027d95d256886a3d5f2
    mapping: gym_plugins.benchmarks.math_benchmarks.mappings:hmmt
    prompt: *boxed
    repeats: 4
    cases: cases.jsonl
    license: CC-BY-NC-SA-4.0
    citation: *matharena
