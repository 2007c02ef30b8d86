agents:
  bfcl:
    target: gym_plugins.environments.bfcl_multi_turn.agent:BfclAgent
    description: The tool loop of BFCL's multi-turn categories, with its step limit and its held-back functions
    license: Apache-2.0

environments:
  bfcl_multi_turn:
    target: gym_plugins.environments.bfcl_multi_turn.environment:BfclMultiTurn
    needs: [sandbox]
    description: Carry out a user's requests over several turns on BFCL's simulators, graded by their state
    domain: agent
    tags: [multi-turn, multi-step, tools, sandbox]
    license: Apache-2.0
    allowed_agents: [bfcl]
    max_steps: 1000  # The agent limits each turn, and BFCL has no limit for an episode.
    data: tasks.jsonl
    cases: cases.jsonl

benchmarks:
  bfcl/multi_turn:
    description: The four multi-turn categories of the Berkeley Function Calling Leaderboard v4, 800 tasks
    domain: agent
    tags: [multi-turn, multi-step, tools, sandbox]
    environment: bfcl_multi_turn
    source:
      files:
        BFCL_v4_multi_turn_base.json:
          url: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data/BFCL_v4_multi_turn_base.json
          sha256: 1a21a995d06fd6f20ba55de7bced30ef953ec35e998f502ec2ecf4d66ef1c43a
        BFCL_v4_multi_turn_miss_func.json:
          url: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data/BFCL_v4_multi_turn_miss_func.json
          sha256: 87d28ce10e37d864b72de85d5732eef2a867b241d6c1c99b4ae682c9e3ea921c
        BFCL_v4_multi_turn_miss_param.json:
          url: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data/BFCL_v4_multi_turn_miss_param.json
          sha256: f0c66dda3795f5f53e3e1c0cc8ba0246b6761c8f58bdba8317203bf451ab8838
        BFCL_v4_multi_turn_long_context.json:
          url: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data/BFCL_v4_multi_turn_long_context.json
          sha256: 78c3268c5cc8e97c0f4ec6c811b3b9a2bba14323b1830b7a874b06d822749324
        possible_answer/BFCL_v4_multi_turn_base.json:
          url: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data/possible_answer/BFCL_v4_multi_turn_base.json
          sha256: 1fee67823b317571649177dd89d63969feaae4e810cc7448ee55ba797fb7c8fc
        possible_answer/BFCL_v4_multi_turn_miss_func.json:
          url: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data/possible_answer/BFCL_v4_multi_turn_miss_func.json
          sha256: 69e679b806d1c871b05393a4b95583bb973248e5b8d96c2d7f4ca05e29fc32e6
        possible_answer/BFCL_v4_multi_turn_miss_param.json:
          url: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data/possible_answer/BFCL_v4_multi_turn_miss_param.json
          sha256: 59c442901779e2c31c33abcd566d032e03736e5ad8069de2fe05489873046ecf
        possible_answer/BFCL_v4_multi_turn_long_context.json:
          url: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data/possible_answer/BFCL_v4_multi_turn_long_context.json
          sha256: e82aa0e839c39d23c64a05834f7ae024d7c9738ec21738ecee78dc876e3d0d18
    loader: gym_plugins.environments.bfcl_multi_turn.environment:load
    subsets: [category]
    repeats: 1
    cases: benchmark_cases.jsonl
    license: Apache-2.0
    citation: Patil et al. 2025, The Berkeley Function Calling Leaderboard (BFCL), ICML
