"""A task set for verifiers 0.4 with a tool server that keeps state, and a judge."""

import os

import verifiers.v1 as vf

__all__ = ["LockerTaskset"]


class LockerState(vf.State):
    opened: int = 0


class LockerTools(vf.Toolset[vf.ToolsetConfig, LockerState]):
    TOOL_PREFIX = "locker"

    @vf.tool
    async def open(self, number: int) -> str:
        """Open a locker."""
        self.state.opened += 1
        return f"Locker {number} holds {os.environ.get('LOCKER_TOKEN', 'a hat')[:5]}."


class LockerTaskConfig(vf.TaskConfig):
    tools: vf.ToolsetConfig = vf.ToolsetConfig()
    judge: vf.JudgeConfig = vf.JudgeConfig()


class LockerTask(vf.Task[vf.TaskData, LockerState, LockerTaskConfig]):
    @classmethod
    def toolsets(cls, config):
        return [LockerTools(config.tools)]

    @vf.reward(weight=0.25)
    async def opened(self, trace):
        return trace.state.opened

    @vf.reward
    async def judged(self, trace):
        return float((await vf.Judge(self.config.judge).complete(f"Judge: {trace.last_reply}")).text == "yes")


class LockerConfig(vf.TasksetConfig):
    task: LockerTaskConfig = LockerTaskConfig()


class LockerTaskset(vf.Taskset[LockerTask, LockerConfig]):
    def load(self):
        return [LockerTask(vf.TaskData(prompt=f"What is in locker {one}?"), self.config.task) for one in range(2)]


if __name__ == "__main__":
    LockerTools.run()
