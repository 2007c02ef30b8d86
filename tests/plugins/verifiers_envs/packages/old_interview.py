"""A package for verifiers 0.3 that mixes two environments. One has two turns and a judge."""

import verifiers as vf
from datasets import Dataset


class Interview(vf.MultiTurnEnv):
    async def env_response(self, messages, state, **_):
        return [vf.UserMessage(content="Why?")]


async def judged(judge, prompt, completion, answer):
    return float(await judge(prompt, completion, answer) == "yes")


def load_environment():
    rubric = vf.JudgeRubric(judge_prompt="Judge: {response}")
    rubric.add_reward_func(judged)
    interview = Interview(dataset=Dataset.from_dict({"question": ["Tea?", "Milk?"]}), rubric=rubric, max_turns=2)
    length = vf.Rubric([lambda completion: len(completion[-1].content)])
    return vf.EnvGroup([interview, vf.SingleTurnEnv(dataset=Dataset.from_dict({"question": ["Hi."]}), rubric=length)])
