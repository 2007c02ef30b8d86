"""Every program here is small and ends by itself, whether or not the limit that it tries holds."""

import asyncio
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

import gym_core
from gym_core import GymError, Limits, Unavailable
from gym_plugins.sandboxes.bubblewrap.meter import Meter
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap


def within(use, limits=None, **options):
    async def main():
        sandbox = Bubblewrap(**options)
        await sandbox.start()
        workspace = await sandbox.open(limits or Limits())
        try:
            return await use(workspace)
        finally:
            await workspace.close()
            await sandbox.close()

    return asyncio.run(main())


def python(code, limits=None, timeout=60, **options):
    return within(lambda workspace: workspace.run(["python3", "-c", code], timeout=timeout), limits, **options)


def processes_with(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path.parent.name] * (word.encode() in path.read_bytes())
        except OSError:
            continue
    return found


def eventually(condition):
    end = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


def test_the_hosts_loopback_is_out_of_reach(serve):
    port = serve(lambda body: {}).server_port
    assert b"ConnectionRefusedError" in python(f"import socket; socket.create_connection(('127.0.0.1', {port}))").stderr


def test_no_host_files_environment_or_packages(tmp_path, monkeypatch):
    monkeypatch.setenv("A_SECRET", "hunter2")
    (tmp_path / "mine").write_text("x")
    paths = [str(tmp_path / "mine"), __file__, gym_core.__file__, pytest.__file__, "/etc/passwd", "/var"]
    done = python(
        "import glob, importlib.util, os\n"
        f"print([path for path in {paths} if os.path.exists(path)], importlib.util.find_spec('pip'))\n"
        "print('A_SECRET' in os.environ, len(glob.glob('/proc/[0-9]*')))"
    )
    assert done.stdout == b"[] None\nFalse 2\n"


def test_only_the_workspace_is_writable():
    places = ["/", "/usr", "/usr/bin", "/gym/bin", "/dev", str(Path(os.__file__).parent), ".", "/tmp", "/dev/shm"]
    done = python(f"import os; print(*[place for place in {places} if os.access(place, os.W_OK)])")
    assert done.stdout == b". /tmp /dev/shm\n"


def test_a_package_can_be_let_in():
    assert python("import mpmath; print(mpmath.binomial(6, 3))", packages=["mpmath"]).stdout == b"20.0\n"
    with pytest.raises(GymError, match="'no_such_package', which is not an installed"):
        python("", packages=["no_such_package"])


FORKS = """
import os, time
started = 0
try:
    while started < 20:
        if not os.fork():
            time.sleep(30); os._exit(0)
        started += 1
except BlockingIOError:
    pass
print(started)
"""


def test_the_number_of_processes_is_limited_for_root_too():
    assert python(FORKS, Limits(processes=5)).stdout == b"4\n"


def test_memory_is_limited_for_one_process():
    assert b"MemoryError" in python("b'x' * (200 << 20)", Limits(memory_mb=128)).stderr


def test_memory_is_limited_for_all_processes_together_and_shared_pages_count_once():
    forks, fill = "os.fork(); os.fork()\n", "data = b'x' * (60 << 20)\n"
    assert python(f"import os, time\n{forks}{fill}time.sleep(20)", Limits(memory_mb=128)).exit_code == 137
    assert python(f"import os, time\n{fill}{forks}time.sleep(1)", Limits(memory_mb=128)).exit_code == 0


def test_memory_that_nothing_would_count_is_refused():
    code = "import ctypes, os; ctypes.CDLL(None, use_errno=True).memfd_create(b'x', 0)"
    assert b"not implemented" in python(f"{code}; print(os.strerror(ctypes.get_errno()))").stdout


def test_all_writable_folders_share_the_disk_limit():
    code = "for name in ('a', '/tmp/b', '/dev/shm/c'):\n"
    code += "  with open(name, 'wb') as f: f.write(bytes(3 << 20))\n  print(name)"
    done = python(code, Limits(disk_mb=8))
    assert done.stdout == b"a\n/tmp/b\n"
    assert b"No space left" in done.stderr


def test_threads_and_process_pools_work():
    code = "from concurrent.futures import *\nfor kind in ThreadPoolExecutor, ProcessPoolExecutor:\n"
    assert python(f"{code}  with kind(4) as pool: print(sum(pool.map(abs, range(-9, 0))))").stdout == b"45\n45\n"


def test_a_workspace_runs_command_after_command():
    async def use(workspace):
        return {(await workspace.run(["true"])).exit_code for _ in range(60)}

    assert within(use) == {0}


def test_a_process_that_ends_while_it_is_sampled_is_no_error(tmp_path):
    (tmp_path / "7/task").mkdir(parents=True)
    (tmp_path / "7/stat").write_text("7 (python3) X" + " 0" * 49)
    meter = Meter(lambda: [tmp_path], tmp_path)
    meter.sample(starting=False)
    assert not meter.busy


@pytest.mark.parametrize(
    ("state", "place", "holder", "share"),
    [
        ("S", "hrtimer_nanosleep", "S", 1),
        ("R", "0", "S", 0),
        ("S", "pipe_read", "S", 0.05),
        ("T", "do_signal_stop", "S", 0.05),
        ("T", "do_signal_stop", "T", 0),
    ],
)
def test_what_a_wait_is_charged(tmp_path, monkeypatch, state, place, holder, share):
    for number, letter in (("1", holder), ("7", state)):
        stat = f"{number} (python3) {letter}" + " 0" * 16 + " 1" + " 0" * 32
        (tmp_path / number).mkdir()
        for name, text in {"stat": stat, "comm": "python3\n", "wchan": place, "schedstat": "1 1 1"}.items():
            (tmp_path / number / name).write_text(text)
    times = iter([0, 0.1, 1000])
    monkeypatch.setattr("gym_plugins.sandboxes.bubblewrap.meter.time", SimpleNamespace(monotonic=times.__next__))
    meter = Meter(lambda: [tmp_path], tmp_path)
    meter.sample(starting=False)
    assert meter.seconds == pytest.approx(0.1 * share)
    meter.sample(starting=False)
    assert meter.seconds < 1


def test_blocking_at_a_pipe_runs_out_of_time():
    assert python("import os\nos.read(os.pipe()[0], 1)", timeout=0.2).timed_out


def test_computing_runs_out_of_time():
    assert python("import time\nwhile time.process_time() < 5: pass", timeout=0.5).timed_out


def test_waiting_for_a_processor_is_not_charged():
    """Four programs share one processor, so each takes twice its deadline on the wall."""
    code = f"import os, time\nos.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"
    code += "while time.process_time() < 1: pass"

    async def main():
        sandbox = Bubblewrap()
        await sandbox.start()
        workspaces = [await sandbox.open(Limits()) for _ in range(4)]
        try:
            return await asyncio.gather(*(one.run(["python3", "-c", code], timeout=2) for one in workspaces))
        finally:
            await asyncio.gather(*(one.close() for one in workspaces))
            await sandbox.close()

    assert [done.exit_code for done in asyncio.run(main())] == [0] * 4


def test_a_process_in_a_new_session_ends_with_its_command():
    word = uuid.uuid4().hex

    async def use(workspace):
        await workspace.run(
            ["sh", "-c", f"setsid sh -c 'touch up; sleep 40; : {word}' & until [ -e up ]; do sleep .1; done"]
        )
        eventually(lambda: not processes_with(word))

    within(use)


def test_a_workspace_that_is_destroyed_raises():
    async def use(workspace):
        asyncio.get_running_loop().call_later(0.5, os.kill, workspace._pid, signal.SIGKILL)
        with pytest.raises(Unavailable):
            await workspace.run(["sleep", "30"], timeout=60)
        with pytest.raises(Unavailable, match="gone"):
            await workspace.run(["true"])

    within(use)


HOLD = """
import asyncio, os, gym_core
from gym_plugins.sandboxes.bubblewrap.local import Local
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap
async def main():
    sandbox = {"bubblewrap": Bubblewrap, "local": Local}[os.environ["KIND"]]()
    await sandbox.start()
    workspace = await sandbox.open(gym_core.Limits(warm_python="# " + os.environ["WORD"]))
    await workspace.spawn(["sh", "-c", "sleep 40; : " + os.environ["WORD"]])
    print("up", flush=True)
    await asyncio.sleep(40)
asyncio.run(main())
"""


@pytest.mark.parametrize("kind", ["bubblewrap", "local"])
def test_nothing_outlives_kill_9(kind, tmp_path):
    word = uuid.uuid4().hex
    env = os.environ | {"KIND": kind, "WORD": word, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", HOLD], env=env, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"up\n"
        eventually(lambda: processes_with(word))
        run.kill()
    eventually(lambda: not processes_with(word))


AS_A_USER = f"""
import asyncio, gym_core
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap
async def main():
    sandbox = Bubblewrap()
    await sandbox.start()
    workspace = await sandbox.open(gym_core.Limits(processes=5, disk_mb=1))
    print((await workspace.run(["python3", "-c", {FORKS!r}])).stdout)
    for script in ("touch /x || touch /usr/x", "head -c 2000000 /dev/zero > big", "chmod 0 . /tmp /dev/shm", "true"):
        print((await workspace.run(["sh", "-c", script])).exit_code == 0)
    await workspace.close()
asyncio.run(main())
"""


def test_it_works_for_an_ordinary_user():
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    roots = [*sys.path, Path(gym_core.__file__).parents[1], Path(__file__).parents[3] / "plugins"]
    readable = [str(root) for root in roots if not str(root).startswith(sys.base_prefix)]
    options = {"env": {"PYTHONPATH": ":".join(readable), "PATH": os.defpath, "HOME": "/"}, "cwd": "/", **user}
    for program in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        try:
            subprocess.run([program, "-c", "import gym_plugins.sandboxes.bubblewrap.sandbox"], check=True, **options)
        except (OSError, subprocess.CalledProcessError):
            continue
        done = subprocess.run([program, "-c", AS_A_USER], capture_output=True, text=True, **options)
        assert done.stdout.split() == ["b'4\\n'", "False", "False", "True", "False"], done.stderr
        return
    pytest.skip("no ordinary user can run this Python")


@pytest.mark.parametrize("broken", [False, True])
def test_without_a_usable_bubblewrap_the_run_is_refused_and_local_is_the_way_out(gym_process, tmp_path, broken):
    if broken:
        (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
        (tmp_path / "bwrap").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.defpath}" if broken else str(tmp_path)}
    Path("tasks.jsonl").write_text(
        '{"input": "Print 7.", "tests": [{"input": "", "output": "7"}], "reply": "print(7)"}'
    )
    run = ["eval", "run", "--environment", "code", "--input", "tasks.jsonl", "--output", "out.jsonl"]
    run += ["--model-type", "replay", "--model", "tasks.jsonl", "+model_options.field=reply"]
    message = " ".join(gym_process(*run, env=env, status=1).stderr.split())
    assert ("No permissions" if broken else "no bwrap on the PATH") in message
    assert "apt-get install bubblewrap" in message
    assert "--sandbox local" in message
    assert "isolates nothing" in gym_process(*run, "--sandbox", "local", env=env).stderr
    assert [rollout.reward for rollout in gym_core.read_rollouts("out.jsonl")] == [1.0]
