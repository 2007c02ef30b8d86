"""The samples that hold token ids, an image and a stream's state. `store.sh` runs this file to make them."""

import json
import os
from pathlib import Path

from gym_core import Collector, Environment, Model, Response, evaluate

IMAGE = "data:image/png;base64," + "QUJD" * 300
TASKS = [
    {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": IMAGE}]}], "n": n} for n in range(3)
]


class Thrice(Environment):
    turns = 0

    def reply(self, response):
        self.turns += 1
        return "Again." if self.turns < 3 else None

    def verify(self, task, response):
        if "UNGRADED" in os.environ and task.n:
            raise ConnectionError("away")
        return 1


class Counting(Model):
    async def respond(self, request):
        if "AWAY" in os.environ:
            raise ConnectionError("away")
        ids = list(range(2 * len(request.input) + 1))
        return Response.of("Yes.").with_tokens(ids[:-1], ids[-1:], [-0.5])


SETTINGS = {"environment": Thrice, "model": Counting(), "input": TASKS}

if __name__ == "__main__":
    with Collector(**SETTINGS, output="collected") as collector:
        groups = collector.groups(max_lag=0)
        collector.set_policy(4)
        next(groups)
        Path("stream-state.json").write_text(json.dumps(groups.state_dict()))
    os.environ["UNGRADED"] = "1"
    evaluate(**SETTINGS, output="tokens")
