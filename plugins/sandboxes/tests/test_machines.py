"""A whole machine, under bubblewrap and `local`. What all providers promise is in tests/contracts."""

import asyncio
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from gym_core import GymError, Machine, Unavailable
from gym_sandboxes import kernel
from gym_sandboxes.bubblewrap import Bubblewrap
from gym_sandboxes.local import Local
from gym_sandboxes.root import Root


def within(use, kind=Bubblewrap, **fields):
    async def main():
        sandbox, machine = kind(), Machine(**fields)
        sandbox.check(machine)
        await sandbox.start()
        workspace = await sandbox.open(machine)
        try:
            return await use(workspace)
        finally:
            await workspace.close()

    return asyncio.run(main())


async def shell(workspace, script):
    done = await workspace.run(["bash", "-c", script], timeout=60)
    assert done.exit_code == 0, done.stderr
    return done.stdout.decode()


def test_the_tasks_places_are_writable_and_the_systems_are_not(write):
    dockerfile = "FROM debian\nWORKDIR /usr/src/app\nCOPY tool /usr/local/bin\nCOPY a.conf /etc/a/\nCOPY a.conf /data/"
    write({"env/Dockerfile": dockerfile, "env/tool": "#!/bin/sh\necho tool", "env/a.conf": "a\n"})
    Path("env/tool").chmod(0o755)
    python = Path(sys.base_prefix).resolve()
    fixed = ["/usr", "/bin", "/lib", "/etc", "/gym", "/usr/bin", "/usr/local/bin", python, *python.parents[:-1]]

    async def use(workspace):
        script = "mkdir /output /tests /solution && touch new ~/x /tmp/x /logs/x /data/x && echo b >> /etc/a/a.conf"
        assert await shell(workspace, f"{script} && pwd && tool && cat /etc/a/a.conf") == "/usr/src/app\ntool\na\nb\n"
        moves = " ".join(map(str, fixed))
        assert await shell(workspace, f"for one in {moves}; do mv $one $one.old && echo $one; done; true") == ""
        files = f"/etc/ld.so.preload /usr/local/bin/ls /bin/x /gym/bin/bash /gym/packages/a.py {python}/pyvenv.cfg"
        assert await shell(workspace, f"for one in {files}; do touch $one && echo $one; done; true") == ""
        usual = "whoami; echo a b | awk '{print $2}' | sed s/b/c/; tar cf - /data 2>/dev/null | tar xf - && ls data"
        assert await shell(workspace, usual) == "root\nc\na.conf\nx\n"

    within(use, context=Path("env"))


def test_what_is_left_at_home_does_not_run_in_later_programs():
    async def use(workspace):
        await shell(
            workspace,
            "echo 'echo ran' | tee ~/.bashrc ~/.profile ~/.bash_profile; site=$(python3 -m site --user-site)\n"
            "mkdir -p $site; echo 'print(1)' | tee $site/usercustomize.py $site/sitecustomize.py",
        )
        assert await shell(workspace, "python3 -c 'print(2)'") == "2\n"

    within(use)


def test_a_full_disk_does_not_stop_put(write):
    write({"tests/test.sh": "echo 1 > /logs/verifier/reward.txt"})
    Path("empty").mkdir()

    async def use(workspace):
        assert b"No space" in (await workspace.run(["sh", "-c", "head -c 9M /dev/zero > big"], timeout=60)).stderr
        await workspace.put(Path("tests"), "/tests")
        await workspace.put(Path("empty"), "/logs/verifier")
        await shell(workspace, "bash /tests/test.sh")
        assert await workspace.read("/logs/verifier/reward.txt") == b"1\n"
        with pytest.raises(GymError, match="/usr/bin holds the system's files"):
            await workspace.put(Path("tests"), "/usr/bin")

    within(use, disk_mb=8)


@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_as_asked(serve, network):
    port = serve(lambda body: {}).server_port
    code = f"import socket; socket.create_connection(('localhost', {port}))"
    done = within(lambda workspace: workspace.run(["python3", "-c", code], timeout=60), network=network)
    assert (done.exit_code, b"ConnectionRefusedError" in done.stderr) == ((0, False) if network else (1, True))


def test_commands_share_a_loopback():
    async def use(workspace):
        code = "import socket; s = socket.create_server(('localhost', 8123)); print(flush=True); input()"
        await (await workspace.spawn(["python3", "-c", code])).stdout.readline()
        await shell(workspace, ": < /dev/tcp/localhost/8123")

    within(use)


def test_memory_is_limited():
    done = within(lambda workspace: workspace.run(["python3", "-c", "b'x' * (200 << 20)"], timeout=60), memory_mb=128)
    assert b"MemoryError" in done.stderr


def test_check_says_what_will_not_hold(write):
    write({"env/Dockerfile": "FROM ubuntu:24.04"})
    notes = Bubblewrap().check(Machine(context=Path("env"), cpus=0.5, network=True))
    for word, note in zip(["ubuntu:24.04", "processors", "loopback"], notes, strict=True):
        assert word in note
    assert len(Bubblewrap().check(Machine(cpus=os.cpu_count()))) == 1


def test_a_process_of_the_hosts_is_never_taken_for_a_workspace():
    for namespace in (1, Path("/proc/self/ns/pid").stat().st_ino):
        with pytest.raises(OSError, match=r"not the workspace's|Permission denied"):
            Root(os.getpid(), namespace)


def test_a_python_that_was_built_without_two_of_linuxs_calls(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.delattr(signal, "pidfd_send_signal", raising=False)

    async def use(workspace):
        terminal = await workspace.spawn(["bash"])
        terminal.stdin.write(b"setsid sh -c 'echo up; exec sleep 600' &\n")
        await terminal.stdout.readline()
        await workspace.end_processes()
        assert "sleep" not in await shell(workspace, "cat /proc/[0-9]*/comm")

    within(use)


@pytest.mark.parametrize("end", ["killed", "closed"])
def test_a_workspace_that_is_gone_signals_nothing_whoever_has_its_numbers(monkeypatch, end):
    signalled = []
    monkeypatch.setattr(kernel, "kill", signalled.append)

    async def use(workspace):
        if end == "killed":
            os.kill(workspace._pid, signal.SIGKILL)
            await workspace._holder.wait()
        else:
            await workspace.close()
        workspace._pid, hosts = os.getpid(), [os.open("/", os.O_PATH) for _ in range(20)]
        with pytest.raises(Unavailable, match="gone"):
            await workspace.end_processes()
        with pytest.raises(Unavailable, match="gone"):
            await workspace.put(Path(), "/tests")
        for descriptor in hosts:
            os.close(descriptor)

    within(use)
    assert not signalled


@pytest.mark.parametrize("kind", [Bubblewrap, Local])
def test_no_process_and_no_planted_file_is_left_for_the_tests_and_the_host_is_not_written(write, tmp_path, kind):
    word = uuid.uuid4().hex
    write({"env/Dockerfile": f"FROM debian\nWORKDIR /{word}\nCOPY a .\nENV A=b", "env/a": "1", "host/kept": ""})
    write({"tests/test.sh": "cp a /logs/verifier/reward.txt"})
    Path("empty").mkdir()
    writer = "while [ $((n += 1)) -lt 2000 ]; do echo 0 > /logs/verifier/planted; sleep .01; done"

    async def use(workspace):
        assert await shell(workspace, "pwd; echo $A; python3 -c 'print(1)'; test ! -w /usr/bin") == f"/{word}\nb\n1\n"
        assert not Path("/", word).exists()
        assert (await workspace.run(["sh", "-c", "kill -9 $$"])).exit_code == 137
        terminal = await workspace.spawn(["bash"])
        terminal.stdin.write(f"rmdir /logs; ln -s {tmp_path}/host /logs; ln -s {tmp_path}/host /tests\n".encode())
        terminal.stdin.write(f"setsid sh -c 'echo up; exec 2>/dev/null; {writer}' &\n".encode())
        await terminal.stdout.readline()
        await workspace.end_processes()
        await workspace.put(Path("tests"), "/tests")
        await workspace.put(Path("empty"), "/logs/verifier")
        assert await shell(workspace, "sleep .2; bash /tests/test.sh; ls /logs/verifier") == "reward.txt\n"
        with pytest.raises(GymError, match="holds the system's files"):
            await workspace.put(Path("tests"), "/usr/share")

    within(use, kind, context=Path("env"))
    assert [path.name for path in Path("host").iterdir()] == ["kept"]


def test_a_machine_has_users():
    async def use(workspace):
        names = []
        for user in ("agent", "nobody", None):
            workspace.become(user)
            names.append(await shell(workspace, "id -u; echo >> shared"))
        return names

    assert within(use) == ["1000\n", "65534\n", "0\n"]


def test_local_says_what_it_cannot_give(write, monkeypatch):
    write({"env/Dockerfile": "FROM debian\nWORKDIR /usr/src/app"})
    assert Local().check(Machine())[-1] == "The network is not cut off."
    with pytest.raises(GymError, match="/usr/src/app among the system's files"):
        Local().check(Machine(context=Path("env")))
    refused = subprocess.CompletedProcess([], 1, "", "unshare failed: Operation not permitted")
    monkeypatch.setattr(subprocess, "run", lambda *arguments, **options: refused)
    with pytest.raises(GymError, match=r"/app, /tests and /logs would be this machine's own.*not permitted"):
        Local().check(Machine())
