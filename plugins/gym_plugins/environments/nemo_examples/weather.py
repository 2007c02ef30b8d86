"""NeMo Gym's `example_single_tool_call`: the model is rewarded for calling a weather tool."""

from gym_core import Environment, Metrics, Response, Task, tool


class SingleToolCall(Environment):
    metrics = Metrics(scores={})

    @tool
    async def get_weather(self, city: str, **ignored: object) -> dict[str, str]:
        """Report the weather in a city."""
        return {"city": city, "weather_description": f"The weather in {city} is cold."}

    async def verify(self, task: Task, response: Response) -> float:
        return any(call.name == "get_weather" for call in response.tool_calls)
