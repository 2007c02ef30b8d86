"""What a command that is forked from a warm process must not share with that process, or with any other command."""

import asyncio
import json
import os
import signal
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gym_core import Limits, Unavailable
from gym_core.contracts.sandbox import admitted
from gym_plugins.environments.code.launch import IO_TESTS, UNIT_TESTS, source_of
from gym_plugins.sandboxes.bubblewrap import forked, sandbox as sandbox_module
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap

WARM = """
import ctypes, json, os, random, signal, socket, sys, time
loaded_as, loaded_at, state = __name__, time.monotonic_ns(), []
def main():
    exec(sys.argv[1], globals())
if __name__ == "__main__":
    main()
"""
LIMITS = Limits(warm_python=WARM)


def warm(code, *arguments):
    return ["python3", "-s", "-P", "-c", WARM, code, *arguments]


def with_sandbox(use):
    async def main():
        sandbox = Bubblewrap()
        await sandbox.start()
        try:
            return await use(sandbox)
        finally:
            await sandbox.close()

    return asyncio.run(main())


async def alone(sandbox, code, *arguments, limits=LIMITS, timeout=60, **options):
    async with admitted(sandbox, limits) as workspace:
        return await workspace.run(warm(code, *arguments), timeout=timeout, **options)


def outputs(*programs):
    """Run each program in a workspace of its own, one after the other, and return what each prints."""

    async def use(sandbox):
        return [await alone(sandbox, code) for code in programs]

    executions = with_sandbox(use)
    assert [one.stderr for one in executions] == [b""] * len(programs)
    return [one.stdout.decode().strip() for one in executions]


def read(path):
    try:
        return Path(path).read_bytes()
    except OSError:  # The process has just ended.
        return b""


def descendants(pid):
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
    except OSError:
        return []
    children = [int(one) for thread in threads for one in read(thread / "children").split()]
    return [*children, *(one for child in children for one in descendants(child))]


def pythons(source):
    """Return the id of this process's fork server for a warm source, and then those of its forks."""
    lines = {one: read(f"/proc/{one}/cmdline") for one in descendants(os.getpid())}
    return [one for one, line in lines.items() if line.startswith(b"python3\0") and source.encode() in line]


def test_the_source_is_loaded_once_and_a_command_with_variables_starts_anew():
    async def use(sandbox):
        code = "print(loaded_as == '__main__', loaded_at, sys.argv[2:], os.environ.get('A'))"
        runs = [await alone(sandbox, code, "é", env=env) for env in (None, None, {"A": "b"})]
        return [one.stdout.decode().split() for one in runs]

    first, second, third = with_sandbox(use)
    assert first == second == ["False", first[1], "['é']", "None"]
    assert third == ["True", third[1], "['é']", "b"]


def test_a_fork_starts_as_a_new_python_does():
    code = (
        "import resource\n"
        "status = [line for line in open('/proc/self/status') if line.startswith(('Cap', 'No', 'Sec', 'Sig', 'Um'))]\n"
        "print(os.getcwd(), os.getpid(), sorted(os.environ.items() - {('A', '')}), sys.flags, sys.path, hash('a'))\n"
        "print(status[:1], status[2:], os.listdir('/proc/self/fd'), [resource.getrlimit(kind) for kind in range(16)])\n"
        "print(signal.getsignal(2), sys.stdout.encoding, sys.stdout.line_buffering, ctypes.CDLL(None).prctl(3))"
    )

    async def use(sandbox):
        return [(await alone(sandbox, code, env=env)).stdout for env in (None, {"A": ""})]

    fork, new = with_sandbox(use)
    assert fork.startswith(b"/gym/work 2 ")
    assert fork == new


def test_a_fork_ends_as_a_new_python_does():
    late = "import atexit, threading\natexit.register(print, 2)\nthreading.Timer(0.05, print, [1]).start()\nsys.exit(3)"

    async def use(sandbox):
        programs = (late, "1 / 0", "ctypes.string_at(0)", "os.kill(os.getpid(), 9)", "os.killpg(0, 15)", "pass")
        return [await alone(sandbox, code) for code in programs]

    executions = with_sandbox(use)
    assert [one.exit_code for one in executions] == [3, 1, 139, 137, 143, 0]
    assert executions[0].stdout == b"1\n2\n"


def test_no_state_and_no_file_reaches_the_next_workspace():
    leave = (
        "import builtins\nstate.append(1); builtins.left = json.left = os.environ['LEFT'] = 'x'\n"
        "os.umask(0o777); os.nice(3)\n"
        "for folder in '.', '/tmp', '/dev/shm': os.mkdir(folder + '/left')\n"
        "for pid in 'self', '1':\n"
        "  try: os.write(os.open(f'/proc/{pid}/oom_score_adj', os.O_WRONLY), b'900')\n"
        "  except OSError: pass"
    )
    look = (
        "import builtins\nprint(state, hasattr(builtins, 'left'), hasattr(json, 'left'), 'LEFT' in os.environ)\n"
        "print(os.umask(0), os.nice(0), open('/proc/self/oom_score_adj').read())\n"
        "print([os.listdir(folder) for folder in ('.', '/tmp', '/dev/shm')])"
    )
    before, _, after = outputs(look, leave, look)
    assert before.startswith("[] False False False")
    assert after == before


def test_each_fork_has_random_numbers_of_its_own():
    assert len(set(outputs(*["print(random.random())"] * 3))) == 3


SEARCH = """
word, found, shared = sys.argv[2][::-1], 0, 0
head, tail = word[:16].encode(), word[16:].encode()
del word
with open("/proc/self/mem", "rb", 0) as memory:
    for line in list(open("/proc/self/maps")):
        span, rights = line.split()[:2]
        shared += rights[1] + rights[3] == "ws"
        if rights.startswith("rw"):
            start, end = (int(one, 16) for one in span.split("-"))
            try:
                data = os.pread(memory.fileno(), end - start, start)
            except OSError:
                continue
            found += any(part.startswith(b"<>" + tail) for part in data.split(head)[1:])
print(found > 0, shared)
"""


def test_a_fork_holds_nothing_that_another_command_was_given():
    word = uuid.uuid4().hex
    secret = f"{word[:16]}<>{word[16:]}"

    async def use(sandbox):
        async with admitted(sandbox, LIMITS) as workspace:
            await workspace.run(warm("print(sys.argv, input())", secret), stdin=secret.encode())
            await workspace.run(["echo", secret], env={"KEY": secret})
            await workspace.write("file", secret.encode())
            await workspace.spawn(warm("input()", secret))
            beside = await workspace.run(warm(SEARCH, word[::-1]), timeout=60)
        later, given = [await alone(sandbox, SEARCH, word[::-1], *more) for more in ([], [secret])]
        return beside.stdout, later.stdout, given.stdout

    assert with_sandbox(use) == (b"False 0\n", b"False 0\n", b"True 0\n")


# Two commands of one workspace, as a solution and its tests are. This runs as root and as an ordinary user.
NEIGHBOURS = r'''
import asyncio, json, sys, gym_core
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap
NAMESPACES = """
spaces = [os.readlink(f"/proc/self/ns/{name}") for name in ("pid", "mnt", "net", "ipc", "user", "uts", "cgroup")]
"""
FIRST = NAMESPACES + """
listening, named, terminal = socket.create_server(("127.0.0.1", 7000)), socket.socket(socket.AF_UNIX), os.openpty()
named.bind("\\0first"); named.listen()
socket.create_connection(("127.0.0.1", 7000))
print(json.dumps(spaces), flush=True)
print(input())
"""
SECOND = NAMESPACES + """
libc, seen = ctypes.CDLL(None), {"namespaces": spaces}
seen["processes"] = sorted(filter(str.isdigit, os.listdir("/proc")))
seen["terminals"] = os.listdir("/dev/pts")
seen["descriptors"] = sorted(os.listdir("/proc/self/fd"))
seen["connects"] = [not socket.socket().connect_ex(("127.0.0.1", 7000)), not socket.socket(1).connect_ex("\\0first")]
rights = [line.split() for pid in "12" for line in open(f"/proc/{pid}/status")]
seen["capabilities"] = sum(int(line[1], 16) for line in rights if line[0].startswith("Cap"))
seen["unmounts"] = [libc.umount2(path, 2) == 0 for path in (b"/proc", b"/tmp", b"/dev/pts")]
seen["unshares"] = [libc.unshare(kind) == 0 for kind in (0x10000000, 0x20000)]
seen["traces"] = [libc.ptrace(0x4206, 1, 0, 0) == 0, *(os.access(f"/proc/1/{one}", os.R_OK) for one in ("mem", "fd"))]
assert not seen["traces"][0]  # The signals below would stop a traced process, and the workspace's clock with it.
try:
    os.write(os.open("/proc/sys/user/max_user_namespaces", os.O_WRONLY), b"9")
    seen["raises its limit"] = True
except OSError:
    pass
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL):
    os.kill(1, number)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.killpg(0, signal.SIGTERM)
print(json.dumps(seen))
"""
async def main():
    sandbox, start = Bubblewrap(), ["python3", "-s", "-P", "-c", sys.argv[1]]
    await sandbox.start()
    workspace = await sandbox.open(gym_core.Limits(warm_python=sys.argv[1], memory_mb=128))
    first = await workspace.spawn([*start, FIRST])
    spaces = json.loads(await first.stdout.readline())
    second = await workspace.run([*start, SECOND], timeout=60)
    assert second.exit_code == 0, second
    seen = json.loads(second.stdout)
    seen["namespaces"] = sorted(set(spaces) & set(seen["namespaces"]))
    first.stdin.write(b"alive\n")
    seen["first"] = [(await first.stdout.read()).decode(), await first.wait()]
    fill = "os.fork(); os.fork(); data = b'x' * (60 << 20); time.sleep(20)"
    seen["memory"] = [(await workspace.run([*start, fill], timeout=60)).exit_code, workspace.ran_out_of_memory]
    seen["time"] = (await workspace.run([*start, "time.sleep(20)"], timeout=0.1)).timed_out
    print(json.dumps(seen))
    await workspace.close()
    await sandbox.close()
asyncio.run(main())
'''


@pytest.mark.parametrize("user", sorted({os.geteuid(), os.geteuid() or 1234}))
def test_a_fork_cannot_reach_its_neighbour_or_its_parents_and_has_its_limits(python_for, user):
    python, env = python_for(user)
    done = subprocess.run([*python, "-c", NEIGHBOURS, WARM], env=os.environ | env, cwd="/", capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == {
        "namespaces": [],
        "processes": ["1", "2"],
        "terminals": ["ptmx"],
        "descriptors": ["0", "1", "2", "3"],  # The last is the listing's own.
        "connects": [False, False],
        "capabilities": 0,
        "unmounts": [False] * 3,
        "unshares": [False] * 2,
        "traces": [False] * 3,
        "first": ["alive\n", 0],
        "memory": [137, True],
        "time": True,
    }


def test_workspaces_of_one_server_have_separate_disks_and_limits():
    fill = "try: open('big', 'wb').write(bytes(3 << 20)); print('fits')\nexcept OSError: print('full')\n"
    fork = "try: os.fork() or os._exit(0); print('forks')\nexcept OSError: print('cannot')"

    async def use(sandbox):
        small, large = (Limits(warm_python=WARM, disk_mb=size, processes=size) for size in (1, 4))
        async with admitted(sandbox, small) as one, admitted(sandbox, large) as two, admitted(sandbox, large) as three:
            assert one._pid == two._pid
            return [(await each.run(warm(fill + fork), timeout=60)).stdout.split() for each in (one, two, three)]

    assert with_sandbox(use) == [[b"full", b"cannot"], [b"fits", b"forks"], [b"fits", b"forks"]]


def test_a_server_that_dies_fails_its_open_workspaces_and_is_replaced():
    async def use(sandbox):
        async with admitted(sandbox, LIMITS) as running, admitted(sandbox, LIMITS) as idle:
            asyncio.get_running_loop().call_later(0.2, os.kill, pythons(WARM)[0], signal.SIGKILL)
            for workspace in (running, idle):
                with pytest.raises(Unavailable, match="gone"):
                    await workspace.run(warm("time.sleep(30)"), timeout=60)
        return await asyncio.gather(*(alone(sandbox, "print(loaded_at)") for _ in range(3)))

    executions = with_sandbox(use)
    assert {(one.exit_code, one.stdout) for one in executions} == {(0, executions[0].stdout)}


@pytest.mark.parametrize(
    ("modules", "tests"),
    [(UNIT_TESTS, {"entry_point": "f", "test": "assert f()"}), (IO_TESTS, {"tests": [{"input": "", "output": "1"}]})],
)
def test_code_whose_server_dies_is_graded_again(play, modules, tests):
    def kill_the_server():
        for _ in range(3000):
            found = pythons(source_of(modules))
            if any(read(f"/proc/{one}/comm") == b"solution\n" for one in found):
                os.kill(found[0], signal.SIGKILL)
                return True
            time.sleep(0.01)
        return False

    code = "import time\nprint('solution', end='', file=open('/proc/self/comm', 'w'), flush=True)\ntime.sleep(1)\n"
    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill_the_server)
        rollout = play("code", f"```python\n{code}def f(): return 1\nprint(1)\n```", task={"input": "Go.", **tests})
    assert (killed.result(), rollout.reward) == (True, 1)


def test_a_server_that_does_not_answer_is_a_failure_and_is_replaced(monkeypatch):
    async def use(sandbox):
        async with admitted(sandbox, LIMITS) as workspace:
            os.kill(pythons(WARM)[0], signal.SIGSTOP)
            with monkeypatch.context() as patch, pytest.raises(Unavailable):
                patch.setattr(forked, "START_SECONDS", 1)
                await workspace.run(warm("pass"), timeout=60)
        return await alone(sandbox, "pass")

    assert with_sandbox(use).exit_code == 0


def test_a_source_that_does_not_load_is_a_failure():
    with pytest.raises(Unavailable, match=r"(?s)did not start.*ZeroDivisionError"):
        with_sandbox(lambda sandbox: sandbox.open(Limits(warm_python="1 / 0")))


def test_a_limit_that_cannot_be_set_is_a_failure_of_that_command_only():
    async def use(sandbox):
        async with admitted(sandbox, LIMITS) as other:
            with pytest.raises(Unavailable, match="could not start a program"):
                await alone(sandbox, "pass", limits=Limits(warm_python=WARM, processes=1 << 70))
            return await other.run(warm("pass"))

    assert with_sandbox(use).exit_code == 0


def test_a_locked_folder_and_a_bad_command_are_no_fault_of_the_sandbox():
    async def use(sandbox):
        async with admitted(sandbox, LIMITS) as workspace:
            for command, env in [(["echo", "x" * (4 << 20)], {}), (warm("\0"), {}), (["true"], {"A=": "b"})]:
                with pytest.raises(ValueError, match=r"too long|null byte|equals sign"):
                    await workspace.run(command, env=env)
            await workspace.run(warm("os.chmod('.', 0)"))
            return await workspace.run(warm("pass"))

    assert with_sandbox(use).exit_code == 126


def test_cancelled_and_finished_commands_leave_no_process_and_no_descriptor():
    def held(pid):
        return len(list(Path(f"/proc/{pid}/fd").iterdir()))

    async def use(sandbox):
        async with admitted(sandbox, LIMITS):
            server = pythons(WARM)[0]
            await asyncio.sleep(0.05)
            before = held(server), held(os.getpid())
            for step in range(30):
                task = asyncio.create_task(alone(sandbox, "os.fork() or os.setsid(); time.sleep(40)"))
                await asyncio.sleep(step / 2000)
                task.cancel()
                await asyncio.wait([task])
            await alone(sandbox, "os.fork() or (os.setsid(), time.sleep(40))")
            async with asyncio.timeout(20):
                while descendants(server) or held(server) > before[0] or held(os.getpid()) > before[1]:
                    await asyncio.sleep(0.05)
        await sandbox.close()
        async with asyncio.timeout(20):
            while Path(f"/proc/{server}/fd/0").exists():
                await asyncio.sleep(0.05)

    with_sandbox(use)


def test_only_so_many_idle_servers_are_kept(monkeypatch):
    monkeypatch.setattr(sandbox_module, "_MOST_SERVERS", 2)

    async def use(sandbox):
        async with admitted(sandbox, LIMITS) as kept:
            for number in range(3):
                await (await sandbox.open(Limits(warm_python=f"# {number}"))).close()
            return len(sandbox._servers), (await kept.run(warm("pass"))).exit_code

    assert with_sandbox(use) == (2, 0)
