import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from gym_core import GymError, evaluate

GYM = str(Path(sys.executable).with_name("gym"))
REPLY = {"choices": [{"message": {"role": "assistant", "content": "x" * 2000}, "finish_reason": "stop"}]}
RUN = {"resources_server": "example_single_tool_call", "input": "t.jsonl", "output": "out", "num_repeats": 2}
WITH_SMALL_DISK = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def _tasks(_isolated):
    Path("t.jsonl").write_text("".join(f'{{"input": "Task {n}"}}\n' for n in range(20)))


def arguments(server, *more):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in RUN.items()]
    return ["eval", "run", *flags, "--model-url", server.url, *more]


def stored():
    rows = map(json.loads, Path("out/rollouts.jsonl").read_bytes().splitlines())
    return sorted((row["_ng_task_index"], row["_ng_rollout_index"]) for row in rows)


def status():
    return json.loads(Path("out/rollouts_run.json").read_bytes())["status"]


EVERY_ROLLOUT = [(task, repeat) for task in range(20) for repeat in range(2)]


def test_after_kill_9_a_resume_elsewhere_finishes_the_run(gym, serve):
    answers, stuck, over = threading.Semaphore(15), threading.Semaphore(0), threading.Event()

    def answer_some(body):
        if answers.acquire(blocking=False):
            return REPLY
        stuck.release()
        over.wait()
        return None

    first, second = serve(answer_some), serve(lambda body: REPLY)
    with subprocess.Popen([GYM, *arguments(first, "--concurrency=4", "--model-api-key=first-key")]) as process:
        try:
            assert all(stuck.acquire(timeout=120) for _ in range(4))
            for resume in (False, True):
                with pytest.raises(GymError, match=r"Another run is writing out/rollouts\.jsonl"):
                    evaluate(**RUN, model_url=second.url, resume=resume)
        finally:
            process.kill()
            over.set()
    assert (len(stored()), status()) == (15, "running")
    with pytest.raises(GymError, match='was "m" and is now "other"'):
        evaluate(**RUN, model_url=serve(None, models=["other"]).url, resume=True)
    gym(*arguments(second, "--resume", "--model-api-key=second-key"))
    assert (stored(), len(second.requests), status()) == (EVERY_ROLLOUT, 25, "finished")


def test_a_full_disk_stops_the_run_and_leaves_whole_rows(gym, serve):
    server = serve(lambda body: REPLY)
    command = [sys.executable, "-c", WITH_SMALL_DISK, GYM, *arguments(server, "--concurrency=4")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Cannot write out/rollouts.jsonl: File too large" in done.stderr
    assert "--resume" in done.stderr
    assert 0 < len(stored()) < 40
    assert status() == "stopped"
    assert json.loads(Path("out/rollouts_run.json").read_bytes())["summary"]["scored"] == len(stored())
    gym(*arguments(server, "--resume"))
    assert stored() == EVERY_ROLLOUT
