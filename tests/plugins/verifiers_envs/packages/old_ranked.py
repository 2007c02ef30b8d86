"""A package for verifiers 0.3 whose rubric compares the rollouts of a group."""

import verifiers as vf
from datasets import Dataset


def shorter_than(completions) -> list[float]:
    lengths = [len(one[-1].content) for one in completions]
    return [sum(other > one for other in lengths) for one in lengths]


def load_environment():
    return vf.SingleTurnEnv(dataset=Dataset.from_dict({"question": ["Be brief."]}), rubric=vf.Rubric([shorter_than]))
