"""The plugin that the stored samples were made with.

With AWAY set, its model and its storage are partly down. With UNGRADED set, its grader is.
"""

import os
import shutil
from pathlib import Path

from gym_core import Environment, Exporter, Model, Response, Storage, ToolCall, Verdict, tool


class Echo(Environment):
    @tool
    def listen(self) -> str:
        """Hear the word again."""
        return "the same"

    def verify(self, task, response):
        if "UNGRADED" in os.environ:
            raise ConnectionError("away")
        return Verdict(response.text == task.answer, components={"short": 1}, details={"said": response.text})


class Parrot(Model):
    async def respond(self, request):
        word, usage = request.input[0]["content"], {"input_tokens": 5, "output_tokens": 1, "total_tokens": 6}
        if word == "three" and "AWAY" in os.environ:
            raise ConnectionError("away")
        if len(request.input) == 1:
            return Response.of(tool_calls=[ToolCall(name="listen", arguments="{}", call_id="call_1")], usage=usage)
        return Response.of(word, usage=usage)


class Shelf(Storage):
    def download(self, dataset, revision, file, target):
        if "AWAY" in os.environ:
            raise ConnectionError("away")
        shutil.copy(Path(__file__).with_name(file), target)


class Counter(Exporter):
    suffix = None

    def export(self, run, path):
        return {"count": sum(1 for _ in run.rollouts())}
