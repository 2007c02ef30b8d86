"""Compares `free_slots` with a count of the minutes.

The agent's code runs in another process, with the tests out of its reach, and all that it started is ended before the
reward is written.
"""

import contextlib
import ctypes
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

NOBODY, SET_DUMPABLE, SET_CHILD_SUBREAPER = 65534, 4, 36
CALLER = """
import json, sys
sys.path.append("/app")
from bookings import free_slots
cases = [([tuple(one) for one in bookings], opens, closes) for bookings, opens, closes in json.load(sys.stdin)]
print("\\n" + json.dumps([[list(free_slots(*case)), case[0]] for case in cases]))
"""


def free_slots(bookings, opens, closes):
    free = {minute for minute in range(opens, closes) if not any(start <= minute < end for start, end in bookings)}
    starts = sorted(minute for minute in free if minute - 1 not in free)
    ends = sorted(minute + 1 for minute in free if minute + 1 not in free)
    return [list(slot) for slot in zip(starts, ends, strict=True)]


def step_down():
    with contextlib.suppress(OSError):  # A sandbox may have only one user.
        os.setuid(NOBODY)


def passes():
    chance = random.Random(0)
    cases = [
        ([sorted(chance.choices(range(30), k=2)) for _ in range(chance.randrange(6))], 5, chance.randint(5, 25))
        for _ in range(400)
    ]
    command, given = [sys.executable, "-I", "-c", CALLER], json.dumps(cases).encode()
    try:
        done = subprocess.run(command, input=given, stdout=subprocess.PIPE, timeout=40, preexec_fn=step_down)
        for case, result in zip(cases, json.loads(done.stdout.splitlines()[-1]), strict=True):
            if result != [free_slots(*case), case[0]]:
                print(f"free_slots{case} is wrong, or changes its argument")
                return False
    except (subprocess.TimeoutExpired, IndexError, TypeError, ValueError):
        return False
    return True


def end_descendants():
    """Orphans become this process's children, so none is left once it has no child."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for file in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError, IndexError):
                    if int(file.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(file.parent.name), signal.SIGKILL)
            os.waitpid(-1, os.WNOHANG)


def main():
    ctypes.CDLL(None).prctl(SET_DUMPABLE, 0, 0, 0, 0)
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    shutil.rmtree("/tests", ignore_errors=True)
    reward = int(passes())
    end_descendants()
    file = Path("/logs/verifier/reward.json")  # It wins over reward.txt.
    file.unlink(missing_ok=True)
    file.write_text(json.dumps({"reward": reward}))


try:
    main()
except BaseException as error:
    try:
        print(repr(error), flush=True)
    finally:
        os.kill(os.getpid(), signal.SIGKILL)  # The reward of tests that were killed is not read.
