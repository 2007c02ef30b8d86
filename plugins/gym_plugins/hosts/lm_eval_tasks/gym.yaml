environments:
  lm_eval:
    target: gym_plugins.hosts.lm_eval_tasks.environment:LmEval
    framework: "lm-eval[ifeval,math]>=0.4.13,<0.4.14"
    listing: gym_plugins.hosts.lm_eval_tasks.listing:tasks
    description: The generative tasks of lm-evaluation-harness, selected as lm_eval/TASK or lm_eval/FILE.yaml
    domain: other
    tags: [lm-eval, adapter]
    license: MIT
