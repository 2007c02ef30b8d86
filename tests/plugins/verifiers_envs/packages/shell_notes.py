"""A task set for verifiers 0.4. The model writes a file with bash, and the reward reads it."""

import asyncio
import itertools
import subprocess
from typing import Literal

import verifiers.v1 as vf

__all__ = ["NotesTaskset"]


class NotesData(vf.TaskData):
    answer: str


class NotesTaskConfig(vf.TaskConfig):
    fault: Literal["", "raise", "stall", "host"] = ""


class NotesTask(vf.Task[NotesData, vf.State, NotesTaskConfig]):
    async def setup(self, runtime):
        await runtime.write("given/word", self.data.answer.encode())

    @vf.reward(weight=2.0)
    async def copied(self, runtime):
        if self.config.fault == "raise":
            raise KeyError("no grader")
        if self.config.fault == "stall":
            await asyncio.sleep(600)
        if self.config.fault == "host":
            subprocess.run(["true"])
        return float((await runtime.run(["cat", "note"], {})).stdout == self.data.answer)

    @vf.metric
    async def turns(self, trace):
        return trace.num_turns


class NotesConfig(vf.TasksetConfig):
    task: NotesTaskConfig = NotesTaskConfig()
    split: Literal["train", "test"] = "test"
    image: str | None = None


class NotesTaskset(vf.Taskset[NotesTask, NotesConfig]):
    INFINITE = True

    def load(self):
        for number in itertools.count():
            prompt, answer = f"Note {number}: copy given/word to note.", f"{self.config.split}-{number}"
            yield NotesTask(NotesData(prompt=prompt, answer=answer, image=self.config.image), self.config.task)
