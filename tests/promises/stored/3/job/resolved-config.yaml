services: {}
compute:
  slurm:
    type: slurm
    account: null
    hostname: null
    walltime: null
    node_pools: {}
    extra_args: {}
driver:
  container: null
  gym_install: null
  policy_model: null
  policy_host: localhost
  policy_model_type: openai_model
  env: {}
  mounts: []
  benchmarks:
    echo:
      prepare: {}
      run:
        environment:
        - echo
        model_type: parrot
        num_repeats: 2
      command: null
      resumable: true
job:
  output_path: jobs
