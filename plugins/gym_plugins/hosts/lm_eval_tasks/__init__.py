"""The environment `lm_eval`: the generative tasks of lm-evaluation-harness."""
