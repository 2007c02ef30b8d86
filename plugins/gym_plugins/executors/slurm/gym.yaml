commands:
  eval submit:
    target: gym_plugins.executors.slurm.submit:submit
    description: Queue a run on Slurm, from its flags or from a submit file.
    example: gym eval submit --shards 8 --time 4:00:00 -- --benchmark gsm8k --model-url http://node1:8000/v1
    flags:
      RUN_FLAGS: The short form. The flags of gym eval run, after --.
      OVERRIDES: Keys of the submit file.
      -c --config PATH: A submit file, in place of the short form.
      --shards N: Run as a job array of N parts, and then join them.
      --partition NAME: The partition.
      --account NAME: The account.
      --time TIME: The wall time, such as 4:00:00. The job stops before it, and queues itself again.
      --cpus-per-task N: The CPUs of each part.
      --gpus-per-node N: The GPUs of each part.
      --mem SIZE: The memory of each part, such as 16G.
      --container IMAGE: An image that has gym, for Pyxis.
      --host HOST: "A login host, reached with ssh. Default: this machine."
      --output-path DIR: "Where the job's folder is made. Default: results."
      --dry-run: Print the batch scripts, and queue nothing.
      --resolve-only: Print the submit file with its defaults and overrides, and queue nothing.
  eval status:
    target: gym_plugins.executors.slurm.status:status
    description: Show how far a run or a submitted job has come.
    example: gym eval status results/gsm8k
    flags:
      JOB_OR_DIR: A job's id or Slurm's id for it, its folder, or a run's folder or rollouts file.
  eval resubmit:
    target: gym_plugins.executors.slurm.resubmit:resubmit
    description: Queue what is left of a submitted benchmark. Scored rollouts never run again.
    example: gym eval resubmit gym-job-20260101T120000Z-1a2b3c gsm8k --recover
    flags:
      JOB_ID: A job's id or Slurm's id for it, or its folder.
      BENCHMARK: "Which of its benchmarks. Default: the only one."
      --recover: Keep the budgets of retries and wall time, and queue only what they allow.
      --inspect: Only report RUNNING, PLANNED, FAILED, UNVERIFIED or SUCCESS. Only the last exits with 0.
      --trust-job: Run the scripts in a job's folder although you have not submitted it from this machine.
