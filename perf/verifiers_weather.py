"""The reference workload as a verifiers taskset, for `peers.py`. All rollouts share one tool server."""

import itertools
import json

import verifiers.v1 as vf

__all__ = ["WeatherTaskset"]


class WeatherTools(vf.Toolset[vf.SharedToolsetConfig]):
    @vf.tool
    async def get_weather(self, city: str) -> str:
        """Report the weather in a city."""
        return json.dumps({"city": city, "weather_description": f"The weather in {city} is cold."})


class WeatherTask(vf.Task[vf.TaskData]):
    @vf.reward
    async def called(self, trace: vf.Trace) -> float:
        return float(bool(trace.tool_messages))


class WeatherTaskset(vf.Taskset[WeatherTask, vf.TasksetConfig]):
    INFINITE = True

    @classmethod
    def toolsets(cls, config):
        return [WeatherTools(vf.SharedToolsetConfig())]

    def load(self):
        for number in itertools.count():
            yield WeatherTask(vf.TaskData(prompt=f"What is the weather in city {number}?"), self.config.task)


if __name__ == "__main__":
    WeatherTools.run()
