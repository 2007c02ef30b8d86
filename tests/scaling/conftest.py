import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

PLUGIN = {
    "plugins/dice/gym.yaml": "environments:\n  dice: {target: 'dice:Dice', description: Guess a die}\n",
    "plugins/dice/sides.txt": "6",
    "plugins/dice/dice.py": """
        import asyncio, logging, os, random, threading
        from pathlib import Path
        from gym_core import Environment, tool

        class Dice(Environment):
            async def setup(self, task):
                self.random = random.Random(task.number)
                if task.get("deadly"):
                    os._exit(1)
                if task.get("cancels"):
                    asyncio.current_task().cancel()
                if task.get("hangs"):
                    threading.Thread(target=threading.Event().wait).start()
                if task.get("loud"):
                    print("printed by the environment")
                    logging.getLogger("gym_dice").warning("logged by the environment")

            @tool
            async def roll(self) -> int:
                '''Roll the die.'''
                return self.random.randint(1, int(Path(__file__).with_name("sides.txt").read_text()))

            async def verify(self, task, response):
                gate = Path(task.get("gate") or "/")
                if not gate.exists():
                    (gate.parent / f"{os.getpid()}.pid").write_text(os.environ.get("RAY_RAYLET_PID", ""))
                while not gate.exists():
                    await asyncio.sleep(0.02)
                return float(int(response.text) % 2)
    """,
}


def answer(body):
    """Rolls once, and then says a number that follows from the seed and the roll."""
    last = body["messages"][-1]
    call = {"id": "call_1", "type": "function", "function": {"name": "roll", "arguments": "{}"}}
    said = str(random.Random(f"{body.get('seed')} {last['content']}").randrange(1000))
    message = {"content": said} if last["role"] == "tool" else {"content": None, "tool_calls": [call]}
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
    return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": "stop"}], "usage": usage}


class Dice:
    """A seeded run of 12 tasks, twice each, of a plugin in a search root."""

    def __init__(self, server):
        self.server = server
        self.processes = []
        self.gate = Path("gate/open").resolve()
        self.gate.parent.mkdir()
        self.write_tasks()

    def write_tasks(self, **extras):
        """Each extra is a field, and the numbers of the tasks that have it."""
        values = {"gate": str(self.gate)}
        rows = [
            {"input": f"Task {number}", "number": number}
            | {name: values.get(name, True) for name, numbers in extras.items() if number in numbers}
            for number in range(12)
        ]
        Path("tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def words(self, output, *more):
        return [
            *("eval", "run", "--environment", "dice", "--search-dir", "plugins", "--input", "tasks.jsonl"),
            *("--model-url", self.server.url, "--num-repeats", "2", "+num_repeats_add_seed=true"),
            *("--output", output, *more),
        ]

    def start(self, output, *more):
        command = [sys.executable, "-m", "gym_core", *self.words(output, *more)]
        self.processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        return self.processes[-1]

    def held_workers(self, count, stored="tasks.jsonl"):
        """The process ids of those that wait at the gate, once there are so many and the file `stored` has a row."""
        deadline = time.monotonic() + 180
        while len(found := list(self.gate.parent.glob("*.pid"))) < count or not Path(stored).stat().st_size:
            assert self.processes[-1].poll() is None, self.processes[-1].communicate()[0]
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return [int(file.stem) for file in found]

    @staticmethod
    def rollouts(folder):
        """What each row says, without its ids and times, in the order of the tasks."""
        rows = [json.loads(line) for line in Path(folder, "rollouts.jsonl").read_text().splitlines()]
        return sorted(
            (
                row["_ng_task_index"],
                row["_ng_rollout_index"],
                row["_gym"]["task_id"],
                row["reward"],
                json.dumps(row["responses_create_params"]),
                [
                    [item.get(key) for key in ("type", "name", "output", "content")]
                    for item in row["response"]["output"]
                ],
                list(row),
            )
            for row in rows
        )


@pytest.fixture
def dice(serve, write):
    write(PLUGIN)
    run = Dice(serve(answer))
    yield run
    for process in run.processes:
        process.send_signal(signal.SIGKILL)
        process.wait()
        process.stdout.close()
