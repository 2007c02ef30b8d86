"""What a container holds, under a real Apptainer. Every program ends by itself, whatever holds."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import gym_core
from gym_core import Limits, Machine, Unavailable
from gym_core.testing import ScriptedModel, call
from tests.plugins.bubblewrap.test_providers import FORKS
from tests.plugins.containers.test_containers import eventually, processes_with, shell

pytestmark = pytest.mark.full

BOTH = pytest.mark.parametrize("kind", [Limits, Machine])


def python(code):
    return lambda workspace: workspace.run(["python3", "-c", code], timeout=60)


@BOTH
def test_nothing_of_the_hosts_gets_in_whatever_its_variables_and_the_site_ask_for(
    within, kind, write, serve, tmp_path, monkeypatch
):
    write({"home/secret": "hunter2", "site/secret": "hunter2", "secret": "hunter2"})
    real = shutil.which("apptainer")
    write({"bin/apptainer": f'#!/bin/sh\nAPPTAINER_BIND={tmp_path}/site:/site {real} "$@"\nexit\n'})
    Path("bin/apptainer").chmod(0o755)
    variables = dict.fromkeys(["A_SECRET", "APPTAINERENV_A", "SINGULARITYENV_B", "ftp_proxy", "TERM"], "hunter2")
    variables |= dict.fromkeys(["APPTAINER_BIND", "SINGULARITY_BINDPATH"], f"{tmp_path}:/mnt")
    variables |= {"HOME": f"{tmp_path}/home", "PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "APPTAINER_NV": "1"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    port = serve(lambda body: {}).server_port

    async def use(workspace):
        said = await shell(workspace, f"env; cat /proc/*/environ {{/site,/mnt,~,{tmp_path}}}/secret 2>&1; true")
        assert ("hunter2" in said, "APPTAINER" in said, "PATH=" in said) == (False, False, True)
        assert "refused" in await shell(workspace, f"(: < /dev/tcp/localhost/{port}) 2>&1; true")
        assert await shell(workspace, "cat /proc/sys/kernel/hostname; cut -d: -f1 /etc/passwd; ls /sys") == (
            "sandbox\nroot\nuser\nnobody\n"
        )
        return {line.split()[4] for line in (await shell(workspace, "cat /proc/self/mountinfo")).splitlines()}

    own = {"/gym", "/tmp"} if kind is Limits else {"/logs", "/logs/verifier", "/tests"}
    assert {place for place in within(use, kind()) if not place.startswith("/dev")} == {"/", "/proc", *own}


def test_a_workspace_is_read_only_but_for_three_folders_on_one_disk(within):
    async def use(workspace):
        script = "for one in / /etc /dev /var/tmp . /tmp /dev/shm; do touch $one/x 2>&- && echo $one; done; id -u"
        assert await shell(workspace, script) == ".\n/tmp\n/dev/shm\n65534\n"

    within(use)


@BOTH
@pytest.mark.parametrize(("disk_mb", "each_mb"), [(8, 3), (100, 40)], ids=["small", "over-the-sites-64"])
def test_all_writable_folders_share_the_disk_limit(within, kind, disk_mb, each_mb):
    code = "for name in ('a', '/tmp/b', '/dev/shm/c'):\n"
    code += f"  with open(name, 'wb') as f: f.write(bytes({each_mb} << 20))\n  print(name)"
    done = within(python(code), kind(disk_mb=disk_mb))
    assert (done.stdout, b"No space left" in done.stderr) == (b"a\n/tmp/b\n", True)


@BOTH
def test_processes_and_memory_are_limited_and_reaching_a_limit_breaks_nothing(within, kind):
    async def use(workspace):
        assert (await python(FORKS)(workspace)).stdout == b"4\n"
        assert b"MemoryError" in (await python("b'x' * (200 << 20)")(workspace)).stderr
        assert not workspace.ran_out_of_memory
        together = "import os, time\nos.fork(); os.fork()\ndata = b'x' * (60 << 20)\ntime.sleep(20)"
        assert ((await python(together)(workspace)).exit_code, workspace.ran_out_of_memory) == (137, True)
        assert await shell(workspace, "echo still") == "still\n"

    within(use, kind(memory_mb=128, processes=5))


def test_root_in_a_machine_cannot_undo_its_limits_or_write_a_host_path(within, write, tmp_path):
    write({"shown/a": "a\n", "beside": ""})
    code = f"""
import ctypes, os, resource
libc = ctypes.CDLL(None)
print(os.getuid(), libc.unshare(0x10000000), libc.unshare(0x20000), libc.memfd_create(b"x", 0))
print(libc.mount(b"", b"{tmp_path}/shown", b"", 32 | 4096, None), libc.mount(b"", b"/dev", b"", 32, b"size=1g"))
resource.setrlimit(resource.RLIMIT_NPROC, (1000, 1000))
"""

    async def use(workspace):
        done = await python(code)(workspace)
        assert (done.stdout, b"not allowed to raise" in done.stderr) == (b"0 -1 -1 -1\n-1 -1\n", True)
        script = f"cd {tmp_path}; ls; cat shown/a; ! touch shown/b && ! echo 9 > /proc/sys/user/max_user_namespaces"
        assert await shell(workspace, script) == "shown\na\n"

    within(use, Machine(host_paths=[tmp_path / "shown"]))


def test_a_workspaces_commands_cannot_see_or_signal_each_other_and_variables_are_on_no_command_line(within):
    secret = uuid.uuid4().hex
    odd = f"'{secret}\"\n$(echo x) \\ é"

    async def use(workspace):
        code = "import json, os; print(json.dumps(os.environ['A']), flush=True); input(); print('alive')"
        other = await workspace.spawn(["python3", "-c", code], env={"A": odd})
        assert json.loads(await other.stdout.readline()) == odd
        assert not processes_with(secret)
        assert await shell(workspace, "kill -9 -1 1; grep -l 'ali[v]e' /proc/*/cmdline; true") == ""
        other.stdin.write(b"\n")
        assert await other.stdout.read() == b"alive\n"
        with pytest.raises(ValueError, match="too long"):
            await workspace.run(["echo", "x" * (1 << 20)])

    within(use)


@BOTH
def test_a_daemon_that_holds_the_output_ends_with_its_command(within, kind):
    word = uuid.uuid4().hex

    async def use(workspace):
        process = await workspace.spawn(["sh", "-c", f"setsid sh -c 'echo up; sleep 60; : {word}' & read line"])
        await process.stdout.readline()
        process.stdin.close()
        async with workspace.deadline(30):
            assert await process.stdout.read() == b""
        eventually(lambda: not processes_with(word))

    within(use, kind())


@pytest.mark.parametrize(
    "wreck",
    [
        "chmod 0 / /app /etc /dev /logs",
        "rm /etc/passwd; mkfifo /etc/passwd",
        "echo root:x:4294967295:0::/:/bin/sh > /etc/passwd",
        "rm -rf /* 2>&-",
        "for one in /lib/*/libc.so.6; do : > $one; done",
        "while :; do kill -9 -1; done 2>&-",
        "while :; do kill -STOP -1; done 2>&-",
        "while :; do kill -STOP 0; done",
    ],
)
def test_a_wrecked_machine_is_the_programs_doing(within, wreck):
    async def use(workspace):
        process = await workspace.spawn(["bash", "-c", f"{wreck}; echo"])
        if not wreck.startswith("while"):
            await process.stdout.read()
        for _ in range(3):
            done = await workspace.run(["true"], timeout=0.2)
            assert done.timed_out or done.exit_code in (0, 126, 127, 137)
        await workspace.protect(["/tests", "/logs/verifier"])
        await workspace.end_processes()

    within(use, Machine())


def test_a_full_disk_does_not_keep_the_tests_out(within, write):
    write({"tests/test.sh": "echo 1 > /logs/verifier/reward.txt"})

    async def use(workspace):
        assert "No space" in await shell(workspace, "head -c 9M /dev/zero 2>&1 > big; true")
        await workspace.protect(["/tests", "/logs/verifier"])
        await workspace.put(Path("tests"), "/tests")
        workspace.become("user")
        assert await shell(workspace, "bash /tests/test.sh; whoami; echo ~; cat /logs/*/*") == "user\n/home/user\n1\n"

    within(use, Machine(disk_mb=8))


@pytest.mark.parametrize("victim", ["squashfuse", "fuse-overlayfs", "Apptainer runtime", "read -r _"])
def test_a_broken_container_is_never_an_exit_code_and_leaves_no_process(within, victim):
    processes = []

    async def use(workspace):
        processes.extend(workspace.holder._processes)
        (pid,) = set(processes) & set(processes_with(victim))
        asyncio.get_running_loop().call_later(0.5, os.kill, pid, signal.SIGKILL)
        for _ in range(2):
            with pytest.raises(Unavailable, match="gone"):
                await workspace.run(["sh", "-c", "sleep 1; python3 -c 'import decimal'"], timeout=60)

    within(use, Machine())
    eventually(lambda: not set(processes) & set(processes_with("/")))


@pytest.mark.skipif(not shutil.which("slirp4netns"), reason="needs slirp4netns")
def test_only_the_hosts_own_network_leads_to_its_loopback(within, serve):
    port = serve(lambda body: {}).server_port
    script = f"for one in 127.0.0.1 10.0.2.2; do (: < /dev/tcp/$one/{port}) 2>&- && echo $one; done; "
    script += "grep -o tap0 /proc/net/dev; true"
    seen = {
        (network, asks): within(lambda one: shell(one, script), Machine(network=asks), network=network)
        for network, asks in (("outbound", True), ("outbound", False), ("none", True), ("host", False))
    }
    assert list(seen.values()) == ["tap0\n", "", "", ""]
    connect = ["bash", "-c", f": < /dev/tcp/127.0.0.1/{port}"]
    assert within(lambda one: one.run(connect), Machine(network=True), network="host").exit_code == 0


def code_run(image, *replies):
    rows = [{"input": f"Print 7. {one}", "tests": [{"input": "", "output": "7"}], "reply": one} for one in replies]
    Path("tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run = ["eval", "run", "--environment", "code", "--input", "tasks.jsonl", "--output", "out.jsonl"]
    run += ["--sandbox", "apptainer", f"+sandbox_options.image={image}"]
    return [*run, "--model-type", "replay", "--model", "tasks.jsonl", "+model_options.field=reply"]


def test_code_is_graded(gym, base_image):
    replies = {"print(7)": 1, "print(8)": 0, "while True: pass": 0, "import os; os.kill(os.getpid(), 9)": 0}
    gym(*code_run(base_image, *replies))
    assert {one.response.text: one.reward for one in gym_core.read_rollouts("out.jsonl")} == replies


def test_the_python_tool_keeps_its_variables(options):
    model = ScriptedModel(call("python", code="x = 6"), call("python", code="x * 7"), "\\boxed{42}")
    Path("tasks.jsonl").write_text('{"input": "Six sevens?", "answer": "42"}')
    settings = {"sandbox": "apptainer", "sandbox_options": options}
    (rollout,) = gym_core.stream(environment="python_tool", input="tasks.jsonl", model=model, **settings)
    assert (rollout.reward, rollout.response.output[3]["output"]) == (1, "42")


def own_processes(*words):
    """Return this user's processes that have one of the words on their command lines."""
    found = set()
    for pid in (pid for word in words for pid in processes_with(word)):
        with contextlib.suppress(FileNotFoundError):
            if Path(f"/proc/{pid}").stat().st_uid == os.geteuid():
                found.add(pid)
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("moment", ["--containall", "squashfuse", "inside.py\0run"], ids=["start", "mount", "command"])
def test_no_process_and_no_file_outlives_a_run(base_image, number, moment, tmp_path):
    sleepers = ["import os; os.killpg(0, 19)", "import time; time.sleep(60)", "import time; time.sleep(61)"]
    words = ("apptainer/bin", "Apptainer runtime", "apptainer/inside.py", "read -r _")
    before = own_processes(*words)
    Path("tmp").mkdir()
    command = [sys.executable, "-m", "gym_core", *code_run(base_image, *sleepers)]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": f"{tmp_path}/tmp"}, start_new_session=True) as run:
        while not own_processes(moment) - before:
            assert run.poll() is None
        os.killpg(run.pid, number)
    eventually(lambda: own_processes(*words) <= before)
    assert not list(Path("tmp").iterdir())
