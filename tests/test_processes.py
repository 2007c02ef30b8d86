import asyncio
import os
import signal
import subprocess
import sys
import time

import pytest
import uvloop

from gym_core import ChildProcess, PipedProcess, ServerProcess


def has_ended(pid):
    """Wait for a process that is not our child to end. A zombie counts, since init may be slow to reap it."""
    for _ in range(1000):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
        if not state or state.startswith("Z"):
            return True
        time.sleep(0.02)
    return False


def test_what_a_child_leaves_running_ends_with_it():
    child = ChildProcess(["sh", "-c", "sleep 600 >/dev/null & echo $!; exit 3"], stdout=subprocess.PIPE)
    with child.popen.stdout as output:
        left = int(output.read())
    assert child.wait() == 3
    assert has_ended(left)


def test_stop_kills_a_child_that_ignores_sigterm():
    child = ChildProcess(["sh", "-c", "trap '' TERM; echo; sleep 600"], stdout=subprocess.PIPE)
    with child.popen.stdout as output:
        output.readline()
        assert os.getsid(child.popen.pid) != os.getsid(0)
        assert child.wait(0.01) is None
        child.stop(0.05)
    assert child.poll() == -signal.SIGKILL


def test_a_server_keeps_its_last_output():
    lines = []
    server = ServerProcess(["sh", "-c", "echo one; echo two >&2; echo three"], lines.append)
    assert server.wait() == 0
    assert server.last_output(2) == "\n  two\n  three"
    assert lines == ["one", "two", "three"]
    server.stop()


def test_a_server_ends_when_its_parent_is_killed():
    code = "from gym_core import ServerProcess as S; S(['sh', '-c', 'echo $$; exec sleep 600'], print).wait()"
    with subprocess.Popen([sys.executable, "-u", "-c", code], stdout=subprocess.PIPE) as parent:
        server = int(parent.stdout.readline())
        parent.kill()
    assert has_ended(server)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_piped_child_can_open_its_streams_by_name(run):
    async def talk():
        child = await PipedProcess.start(["sh", "-c", "cat /dev/stdin; echo done > /dev/stderr"], read_stderr=True)
        child.stdin.write(b"hello")
        child.stdin.close()
        said = await child.stdout.read(), await child.stderr.read(), await child.ended()
        await child.close()
        return said

    assert run(talk()) == (b"hello", b"done\n", 0)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_piped_child_that_cannot_start_leaves_no_pipe_open(run):
    async def count_leaks():
        await (await PipedProcess.start(["true"])).close()  # uvloop opens a spare descriptor for its first stream.
        await asyncio.sleep(0.05)
        before = len(os.listdir("/dev/fd"))  # noqa: PTH208
        with pytest.raises(FileNotFoundError):
            await PipedProcess.start(["/no/such/program"], read_stderr=True)
        await asyncio.sleep(0.05)
        return len(os.listdir("/dev/fd")) - before  # noqa: PTH208

    assert run(count_leaks()) == 0
