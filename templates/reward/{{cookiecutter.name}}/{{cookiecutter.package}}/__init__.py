from gym_core import Response, Reward, Task
from pydantic import BaseModel, Field


class {{ cookiecutter.class_name }}(Reward):
    """Gives minus the share of the answer's phrases that repeat an earlier one."""

    class Config(BaseModel):
        words: int = Field(4, ge=1, description="The number of words in a phrase.")

    weight = 0.1  # A run adds the score times this to the environment's reward.

    def score(self, task: Task, response: Response) -> float:
        # Higher is better. response.text is the final answer, and response.output the whole transcript.
        # To compare a task's rollouts with each other, subclass GroupReward and define score_group instead.
        words, size = response.text.lower().split(), self.config.words
        phrases = [tuple(words[at : at + size]) for at in range(len(words) - size + 1)]
        return len(set(phrases)) / len(phrases) - 1 if phrases else 0.0
