"""Grading with a model. An environment that calls these functions sets `needs = ("judge",)`."""

from gym_judge.asking import Judgement, ask_judge, check_params
from gym_judge.questions import judge_answer, judge_criterion
from gym_judge.verdicts import read_verdict

__all__ = ["Judgement", "ask_judge", "check_params", "judge_answer", "judge_criterion", "read_verdict"]
