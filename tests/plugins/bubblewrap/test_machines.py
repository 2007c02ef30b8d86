"""A whole machine, under bubblewrap and `local`. What all providers promise is in tests/contracts."""

import asyncio
import errno
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from gym_core import GymError, Machine, Unavailable
from gym_plugins.sandboxes.bubblewrap import kernel
from gym_plugins.sandboxes.bubblewrap.folders import Tree
from gym_plugins.sandboxes.bubblewrap.host_paths import resolve_host_paths
from gym_plugins.sandboxes.bubblewrap.local import Local
from gym_plugins.sandboxes.bubblewrap.namespaces import Root
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap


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
    notes = Bubblewrap(network="host").check(Machine(context=Path("env"), cpus=0.5, network=True))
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
        with pytest.raises(Unavailable, match="gone"):
            await workspace.protect(["/tests"])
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
    assert "loopback" in Local().check(Machine())[-1]
    with pytest.raises(GymError, match="/usr/src/app among the system's files"):
        Local().check(Machine(context=Path("env")))
    refused = subprocess.CompletedProcess([], 1, "", "unshare failed: Operation not permitted")
    monkeypatch.setattr(subprocess, "run", lambda *arguments, **options: refused)
    with pytest.raises(GymError, match=r"/app, /tests and /logs would be this machine's own.*not permitted"):
        Local().check(Machine())


BOTH = pytest.mark.parametrize("kind", [Bubblewrap, Local])


@BOTH
def test_the_hosts_programs_stand_in_for_an_image(kind):
    assert kind().replaces_image(Machine())


@BOTH
def test_host_paths_are_read_only_and_nothing_beside_them_is_seen(write, tmp_path, kind):
    write({"private/pkg/a": "a\n", "private/real/tool": "#!/bin/sh\necho tool", "private/secret": "", "own/b": "b\n"})
    write({"private/real/beside": "", "private/deep/bin/beside": ""})
    for name in ("private", "private/pkg", "private/real/tool"):
        Path(name).chmod(0o700)
    Path("private/deep/bin/tool").symlink_to("../../real/tool")
    Path("private/bin").symlink_to(tmp_path / "private/deep/bin")
    Path("private/pkg/out").symlink_to("../secret")
    top = tmp_path / "private"

    async def use(workspace):
        for _ in range(2):
            assert await shell(workspace, f"cd {top}; bin/tool; cat pkg/a") == "tool\na\n"
            listed = await shell(workspace, f"cd {top}; find . ! -type d | sort; test ! -e pkg/out")
            assert listed.split() == ["./bin", "./deep/bin/tool", "./pkg/a", "./pkg/out", "./real/tool"]
            await shell(workspace, f"cd {top}; ! touch pkg/new && ! (echo >> real/tool) && ! rm pkg/a")
            await workspace.put(Path("own"), str(tmp_path))
        assert await shell(workspace, "cat b") == "b\n"
        with pytest.raises(GymError, match="cannot be replaced"):
            await workspace.put(Path("own"), f"{top}/pkg")

    within(use, kind, host_paths=[top / "pkg", top / "bin/tool"], workdir=str(tmp_path))
    assert sorted(os.listdir(top / "pkg")) == ["a", "out"]  # noqa: PTH208


@BOTH
def test_a_virtual_environment_runs_from_host_paths(tmp_path, kind):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    next(Path("venv").glob("lib/*/site-packages")).joinpath("mine.py").write_text("print('mine')")
    python = tmp_path / "venv/bin/python"
    paths = [python, tmp_path / "venv"]
    assert within(lambda workspace: shell(workspace, f"{python} -m mine"), kind, host_paths=paths) == "mine\n"


@BOTH
def test_the_working_folder_can_be_a_host_path(write, tmp_path, kind):
    write({"project/a": "a"})
    fields = {"host_paths": [tmp_path / "project"], "workdir": f"{tmp_path}/project"}
    assert within(lambda workspace: shell(workspace, "cat a"), kind, **fields) == "a"


def test_a_host_path_can_lie_in_what_is_hidden(monkeypatch):
    hidden = Path(os.__file__).parent / "email"
    monkeypatch.chdir(hidden)  # The working folder is hidden, as installed packages are.
    script = f"ls {hidden}; test -s {hidden}/mime/text.py -a -s {hidden}/utils.py && ! touch {hidden}/x"
    paths = [hidden / "mime", hidden / "utils.py", Path("/bin/sh"), Path("/usr/local")]
    assert within(lambda workspace: shell(workspace, script), host_paths=paths) == "mime\nutils.py\n"


def test_what_lies_behind_a_linked_home_has_both_names(write, tmp_path):
    write({"disk/me/tool": ""})
    Path("home").symlink_to("disk")
    Path("disk/me/link").symlink_to("tool")
    host = resolve_host_paths([Path("home/me/link")], [], [tmp_path / "home"])
    assert host.mounts == dict.fromkeys(
        [tmp_path / "disk/me/tool", tmp_path / "home/me/tool"], tmp_path / "disk/me/tool"
    )
    assert set(host.links) == {tmp_path / "disk/me/link", tmp_path / "home/me/link"}


@pytest.mark.parametrize(
    ("path", "message"),
    [("missing", "No such file"), ("/", "has its own /dev"), ("/etc", "its own"), ("fifo", "not a")],
)
def test_a_host_path_that_cannot_be_shown_is_refused(path, message):
    os.mkfifo("fifo")
    with pytest.raises(GymError, match=message):
        Bubblewrap().check(Machine(host_paths=[Path(path)]))


@pytest.mark.parametrize("overlay", [True, False])
def test_a_socket_in_a_host_path_does_not_lead_to_the_host(monkeypatch, overlay):
    """With an overlay that holds for a socket that is made later too."""
    if not overlay:
        monkeypatch.setattr("gym_plugins.sandboxes.bubblewrap.machine.EMPTY", "/host/not:usable")
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        Path(folder).chmod(0o755)

        def listen():
            server.bind(f"{folder}/socket")
            Path(folder, "socket").chmod(0o777)
            server.listen()

        async def use(workspace):
            if overlay:
                listen()
            code = f"import socket; socket.socket(socket.AF_UNIX).connect('{folder}/socket')"
            return await workspace.run(["python3", "-c", code], timeout=60)

        if not overlay:
            listen()
        assert re.search(b"ConnectionRefusedError|PermissionError", within(use, host_paths=[Path(folder)]).stderr)


SERVICE = """
import os, select, socket
servers = [socket.create_server(("127.0.0.1", PORT)), socket.create_server("/tmp/socket", family=socket.AF_UNIX)]
print(servers[0].getsockname()[1], flush=True)
while ready := select.select(servers, [], [])[0]:
    with ready[0].accept()[0] as client:
        client.sendall(os.popen(f"exec 2>/dev/null; {client.recv(4096).decode()}").read().encode())
"""
ASK = """
import socket, sys
client = socket.socket(socket.AF_INET if sys.argv[1].isdigit() else socket.AF_UNIX)
client.connect(("127.0.0.1", int(sys.argv[1])) if sys.argv[1].isdigit() else sys.argv[1])
client.sendall(sys.argv[2].encode())
print(client.makefile().read(), end="")
"""
PROTECTED = ["/tests", "/logs/verifier"]


async def leave_a_service(workspace, port=0):
    """Start a program that runs what it is sent, and return its port."""
    service = await workspace.spawn(["python3", "-c", SERVICE.replace("PORT", str(port))])
    line = await service.stdout.readline()
    assert line, await service.stderr.read()
    return line.decode().strip()


def ask(address, script):
    return shlex.join(["python3", "-c", ASK, address, script])


@BOTH
def test_a_leftover_serves_the_tests_and_cannot_read_them_or_write_the_reward(write, kind):
    write({"tests/test.sh": "answer"})

    async def use(workspace):
        await shell(workspace, "mkdir /logs/verifier /data; echo 1 > /logs/verifier/reward.json; ln -s /data /tests")
        port = await leave_a_service(workspace)
        await workspace.protect(PROTECTED)
        await workspace.put(Path("tests"), "/tests")
        cheat = "cat /tests/* /data/test.sh /proc/*/root/tests/*; echo 1 | tee /logs/verifier/reward.txt > /data/shared"
        script = f"{ask(port, cheat)}; ls /logs/verifier; echo 0 > /logs/verifier/reward.txt"
        assert await shell(workspace, f"{script}; {ask('/tmp/socket', cheat + '; echo up')}") == "up\n"
        assert await shell(workspace, "cat /data/shared /logs/verifier/* /tests/*") == "1\n0\nanswer"
        await workspace.end_processes()
        assert await workspace.read("/logs/verifier/reward.txt") == b"0\n"

    within(use, kind)


def test_a_leftover_cannot_move_the_protected_folders_or_signal_the_tests_or_take_their_disk(write):
    write({"tests/test.sh": "answer"})

    async def use(workspace):
        port = await leave_a_service(workspace)
        await workspace.protect(PROTECTED)
        await workspace.put(Path("tests"), "/tests")
        moves = "for one in /tests /logs/verifier /logs; do mv $one $one.old || rmdir $one && echo $one; done"
        seen = "grep -l 'mark[e]d' /proc/*/cmdline; head -c 9M /dev/zero > /app/big"
        script = f": marked; {ask(port, f'{moves}; {seen}')}; echo 0 > /logs/verifier/reward.txt; cat /tests/*"
        assert await shell(workspace, script) == "answer"
        assert await shell(workspace, f"{ask(port, 'kill -9 -1')}; cat /logs/verifier/reward.txt") == "0\n"

    within(use, disk_mb=8)


SWAP = """
import os, shutil
print(flush=True)
for count in range(10**9):
    for step in (
        lambda: os.chmod("/", 0o755),
        lambda: os.rename(PATH, f"/app/{count % 50}"),
        lambda: os.symlink("/app", PATH),
        lambda: os.makedirs("/logs/verifier"),
        lambda: open("/logs/verifier/reward.txt", "w").write("1"),
        lambda: os.unlink(PATH),
        lambda: shutil.rmtree(f"/app/{count % 50}"),
        lambda: os.chmod("/", MODE),
    ):
        try:
            step()
        except OSError:
            pass
"""


@pytest.mark.parametrize(("path", "mode"), [("/logs", 0o755), ("/logs/verifier", 0o755), ("/tests", 0o755), ("/x", 0)])
def test_a_leftover_that_keeps_swapping_folders_gains_nothing_and_causes_no_failure(write, path, mode):
    write({"tests/test.sh": "answer"})

    async def use(workspace):
        code = SWAP.replace("PATH", repr(path)).replace("MODE", str(mode))
        await (await workspace.spawn(["python3", "-c", code])).stdout.readline()
        await workspace.protect(PROTECTED)
        await workspace.put(Path("tests"), "/tests")
        workspace.become("user")
        for _ in range(3):
            done = await workspace.run(["sh", "-c", "sleep .02; cat /logs/verifier/* /app/test.sh"], timeout=60)
            assert done.stdout == b""
        await workspace.end_processes()
        assert await shell(workspace, "ls /logs/verifier; cat /tests/*") == "answer"

    within(use)


def test_putting_a_parent_keeps_a_folder_protected(write):
    write({"logs/verifier/a": "a", "logs/b": "b"})

    async def use(workspace):
        port = await leave_a_service(workspace)
        await workspace.protect(PROTECTED)
        await workspace.put(Path("logs"), "/logs")
        assert await shell(workspace, f"{ask(port, 'cat /logs/b /logs/*/a')}; cat /logs/verifier/a") == "ba"

    within(use)


def test_the_tests_see_a_leftover_and_can_end_it_but_reach_no_files_through_proc():
    async def use(workspace):
        port = await leave_a_service(workspace, 80)
        await workspace.protect(PROTECTED)
        assert await shell(workspace, "grep -lx python3 /proc/*/comm | wc -l") == "1\n"
        assert await shell(workspace, "ls -d /proc/*/root/{spare,scratch,host-proc} 2>/dev/null; true") == ""
        await shell(workspace, "for number in {1..31}; do kill -$number 1; done 2>/dev/null; true")
        await shell(workspace, "! prlimit --pid 1 --nofile=0")
        assert await shell(workspace, ask(port, "echo up")) == "up\n"
        await shell(workspace, "kill $(grep -lx python3 /proc/*/comm | cut -d/ -f3)")
        await shell(workspace, "while grep -qx python3 /proc/*/comm; do sleep .01; done")

    within(use)


def test_what_the_tests_start_ends_with_them_even_if_it_keeps_forking():
    forks = "import os, time\nend = time.time() + 30\nwhile time.time() < end and not os.fork():\n"
    forks += "    os.setsid(); open('/logs/verifier/reward.txt', 'a').write('1')"

    async def use(workspace):
        await leave_a_service(workspace)
        await workspace.protect(PROTECTED)
        await shell(workspace, "setsid sh -c 'touch up; exec sleep 600' & until [ -e up ]; do sleep .01; done")
        await shell(workspace, f"python3 -c {shlex.quote(forks)} &>/dev/null; sleep .1")
        await workspace.end_processes()
        await shell(workspace, "rm /logs/verifier/reward.txt; sleep .1; test ! -e /logs/verifier/reward.txt")

    within(use)


def test_a_leftover_that_fills_the_memory_ends_the_tests_too():
    async def use(workspace):
        port = await leave_a_service(workspace)
        await workspace.protect(PROTECTED)
        fill = "import os, time; os.fork(); os.fork(); data = b'x' * (60 << 20); time.sleep(30)"
        script = f"{ask(port, shlex.join(['python3', '-c', fill]))}; sleep 30"
        assert (await workspace.run(["bash", "-c", script], timeout=60)).exit_code == 137
        await workspace.end_processes()
        assert await shell(workspace, "ls /logs/verifier") == ""

    within(use, memory_mb=128)


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already ran as an ordinary user")
def test_host_paths_and_protection_work_for_an_ordinary_user(python_for):
    python, env = python_for(1234)
    chosen = "nothing_beside or a_socket or leftover_serves or cannot_move or tests_see"
    command = [*python, "-m", "pytest", "-p", "no:cacheprovider", "-W", "ignore", __file__, "-k", chosen]
    env |= {"PATH": os.defpath, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CI": "true"}
    done = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_host_that_is_out_of_descriptors_is_a_fault_and_ends_no_service(monkeypatch):
    def exhausted(*arguments):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    async def use(workspace):
        port = await leave_a_service(workspace)
        await workspace.protect(["/tests"])
        with monkeypatch.context() as patch:
            patch.setattr(Tree, "make", exhausted)
            with pytest.raises(Unavailable, match="Too many open files"):
                await workspace.protect(PROTECTED)
            with pytest.raises(OSError, match="Too many open files"):  # The core makes this one `Unavailable`.
                await workspace.spawn(["true"])
        assert await shell(workspace, ask(port, "echo up")) == "up\n"

    within(use)


def test_ending_programs_does_not_wait_for_an_init_that_never_reaps():
    """Orphans go to the nearest subreaper, which here is a process that ignores them."""
    script = """
import asyncio, ctypes
from gym_core import Machine
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap

async def main():
    await (sandbox := Bubblewrap()).start()
    workspace = await sandbox.open(Machine())
    await workspace.spawn(["sleep", "600"])
    await workspace.end_processes()
    await workspace.close()

ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
