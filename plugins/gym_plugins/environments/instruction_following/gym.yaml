environments:
  instruction_following:
    target: gym_plugins.environments.instruction_following.environment:InstructionFollowing
    description: Follow instructions on length, format and wording, checked by IFEval's 25 rules, strictly and loosely
    domain: instruction_following
    tags: [single-turn, format]
    license: Apache-2.0
    data: tasks.jsonl
    cases: cases.jsonl

resources_servers:
  instruction_following:
    target: gym_plugins.environments.instruction_following.preset:Preset
    description: IFEval's and IFTrain's 54 verifiable instructions, with NeMo Gym's rows and rewards
    domain: instruction_following
    tags: [single-turn, format]
    license: Apache-2.0
    data: preset_tasks.jsonl
    cases: preset_cases.jsonl

benchmarks:
  ifeval:
    description: IFEval, 541 prompts with 834 verifiable instructions
    domain: instruction_following
    tags: [single-turn, format]
    environment: instruction_following
    options: {answer_check: null}
    source:
      url: https://raw.githubusercontent.com/google-research/google-research/26d8ccdab6fec61b5c83ad6327ea8bda9e580288/instruction_following_eval/data/input_data.jsonl
      sha256: 67ffeee0fcb87c317c5b08a2de85557b4a7e96ada6178aa645b4954fe4b53d49
    prompt:
      user: "{prompt}"
    repeats: 1
    cases: ifeval_cases.jsonl
    license: CC-BY-4.0
    citation: Zhou et al. 2023, Instruction-Following Evaluation for Large Language Models, arXiv:2311.07911
