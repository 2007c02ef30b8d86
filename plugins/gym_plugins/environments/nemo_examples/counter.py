"""NeMo Gym's `example_session_state_mgmt`: a counter that keeps its value between tool calls."""

from pydantic import BaseModel

from gym_core import Environment, Metrics, Response, Task, tool


class SessionState(Environment):
    class TaskData(BaseModel):
        initial_count: int
        expected_count: int

    metrics = Metrics(scores={})

    async def setup(self, task: Task) -> None:
        self.count: int = task.initial_count

    @tool
    async def increment_counter(self, count: int, **ignored: object) -> dict[str, bool]:
        """Add a number to the counter."""
        self.count += count
        return {"success": True}

    @tool
    async def get_counter_value(self, **ignored: object) -> dict[str, int]:
        """Read the counter."""
        return {"count": self.count}

    async def verify(self, task: Task, response: Response) -> float:
        return float(self.count == task.expected_count)
