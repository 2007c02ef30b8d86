"""Against a real Podman, and Docker's client talking to it. Every program ends by itself, whatever holds."""

import asyncio
import contextlib
import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest

import gym_core
from gym_core import GymError, Limits, Machine, Unavailable
from gym_plugins.sandboxes.containers.engine import read_facts
from gym_plugins.sandboxes.containers.sandbox import Docker, Podman
from tests.plugins.containers.engines import docker, docker_socket, podman, podman_store  # noqa: F401

pytestmark = pytest.mark.full


@pytest.fixture(params=["podman", "docker"])
def engine(request):
    return request.getfixturevalue(request.param)


@contextlib.asynccontextmanager
async def started(engine, **options):
    sandbox = {"podman": Podman, "docker": Docker}[engine.name](**engine.options | options)
    try:
        await sandbox.start()
        yield sandbox
    finally:
        await sandbox.close()


def within(engine, limits, use, **options):
    async def main():
        async with started(engine, **options) as sandbox:
            workspace = await sandbox.open(limits)
            try:
                return await use(workspace)
            finally:
                await workspace.close()

    return asyncio.run(main())


async def shell(workspace, script, **options):
    done = await workspace.run(["bash", "-c", script], timeout=60, **options)
    assert done.exit_code == 0, done.stderr
    return done.stdout.decode()


def processes_with(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [int(path.parent.name)] * (word.encode() in path.read_bytes())
    return found


def eventually(condition):
    end = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.1)


def test_what_a_program_does_is_its_result(engine):
    async def use(workspace):
        script = "cat /dev/stdin; printf 'a\\001' > /dev/stderr; exit 3"
        done = await workspace.run(["sh", "-c", script], stdin=b"\xff" * 900_000, timeout=60)
        assert (done.exit_code, done.stdout, done.stderr) == (3, b"\xff" * 900_000, b"a\x01")
        for script, code in {"exit 125": 125, "exit 255": 255, "kill -9 $$": 137, "kill -9 -1; exit 4": 137}.items():
            done = await workspace.run(["sh", "-c", script], timeout=60)
            assert (done.exit_code, done.stderr) == (code, b"")
        assert (await workspace.run(["no-such-program"])).exit_code == 127
        done = await workspace.run(["head", "-c", "300000", "/dev/zero"], stdin=b"x" * 500_000, timeout=60)
        assert (done.exit_code, len(done.stdout), done.stderr) == (0, 300_000, b"")
        done = await workspace.run(["sh", "-c", "echo early; sleep 60"], timeout=2)
        assert (done.timed_out, done.stdout) == (True, b"early\n")
        done = await workspace.run(["head", "-c", "5000000", "/dev/zero"], max_output_bytes=1000)
        assert (done.overflowed, done.exit_code) == (True, None)
        await workspace.write("-a b/$c", b"\0one")
        assert await workspace.read("-a b/$c") == b"\0one"

    within(engine, Limits(), use)


def test_a_workspace_is_sealed_and_limited(engine, serve, monkeypatch):
    monkeypatch.setenv("A_SECRET", "hunter2")
    monkeypatch.setenv("ftp_proxy", "hunter2")
    port = serve(lambda body: {}).server_port

    async def use(workspace):
        assert "hunter2" not in await shell(workspace, "env")
        script = "for one in / /usr/bin /etc . /tmp; do touch $one/x 2>/dev/null && echo $one; done; id -u"
        assert await shell(workspace, script) == ".\n/tmp\n65534\n"
        assert "refused" in await shell(workspace, f"(: < /dev/tcp/127.0.0.1/{port}) 2>&1; true")
        assert "No space" in await shell(workspace, "head -c 9M /dev/zero 2>&1 > big; rm big")
        assert "MemoryError" in await shell(workspace, "python3 -c 'b\"x\" * (200 << 20)' 2>&1; true")
        other = await workspace.spawn(["sh", "-c", "echo $$; read line; echo alive"])
        pid = int(await other.stdout.readline())
        said = await shell(workspace, f"kill -9 {pid} 2>&1; cat /proc/{pid}/environ 2>&1; echo more >> x")
        assert ("not permitted" in said, "Permission denied" in said) == (True, True)
        other.stdin.close()
        assert await other.stdout.read() == b"alive\n"

    within(engine, Limits(memory_mb=128, disk_mb=8), use)


def test_variables_arrive_whole_and_are_on_no_command_line_or_record(engine):
    secret = uuid.uuid4().hex
    odd = f"'{secret}\"\n\n$(echo x) \\ é\n"

    async def use(workspace):
        code = "import json, os; print(json.dumps([os.environ[name] for name in 'ABC']), flush=True); input()"
        process = await workspace.spawn(["python3", "-c", code], env={"B": odd, "C": ""})
        assert json.loads(await process.stdout.readline()) == [secret, odd, ""]
        assert not processes_with(secret)
        assert secret not in " ".join(engine("inspect", *engine.containers()))

    within(engine, Machine(env={"A": secret, "B": "replaced"}), use)


def test_a_machines_limits_hold_and_reaching_them_breaks_nothing(engine):
    async def use(workspace):
        assert (await workspace.run(["python3", "-c", "b'x' * (300 << 20)"], timeout=60)).exit_code == 137
        spin = "import time\nend = time.monotonic() + 3\nwhile time.monotonic() < end: pass\nprint(time.process_time())"
        assert float((await workspace.run(["python3", "-c", spin], timeout=60)).stdout) < 1.3
        forks = "import subprocess as s\nall = []\ntry:\n  for _ in range(60): all.append(s.Popen(['sleep', '60']))\n"
        process = await workspace.spawn(
            ["python3", "-c", f"{forks}except OSError: print(len(all), flush=True); input()"]
        )
        assert 10 <= int(await process.stdout.readline()) < 26
        assert (await workspace.run(["true"], timeout=60)).exit_code in (0, 2)  # 2: it could not fork.
        await workspace.end_processes()
        assert await shell(workspace, "echo still") == "still\n"

    within(engine, Machine(memory_mb=128, cpus=0.25, processes=10), use)


def test_no_process_and_no_planted_file_is_left_for_the_tests(engine, write):
    write({"tests/test.sh": "cat /tests/data/a > /logs/verifier/reward.txt", "tests/data/a": "1"})
    Path("tests/data/a").chmod(0o600)
    Path("logs/verifier").mkdir(parents=True)
    Path("logs/verifier").chmod(0o777)
    word = uuid.uuid4().hex

    async def use(workspace):
        await shell(workspace, f"setsid sh -c 'touch up; sleep 60; : {word}' & until [ -e up ]; do sleep .1; done")
        eventually(lambda: not processes_with(word))
        terminal = await workspace.spawn(["bash"])
        terminal.stdin.write(f"setsid sh -c 'echo up; sleep 60; : {word}' &\n".encode())
        await terminal.stdout.readline()
        await shell(workspace, "mkdir -p /tmp/verifier; touch /tests/.x /tmp/verifier/r; ln -s /tmp /out")
        await shell(workspace, "kill -INT 1; kill -STOP 1; kill -9 1")
        assert processes_with(word)
        await workspace.end_processes()
        eventually(lambda: not processes_with(word))
        assert await terminal.wait() == 137
        await workspace.put(Path("tests"), "/tests")
        await workspace.put(Path("logs/verifier"), "/out/verifier")
        assert await shell(workspace, "ls /out /tmp/verifier") == "/out:\nverifier\n\n/tmp/verifier:\nr\n"
        await workspace.put(Path("logs"), "/logs")
        workspace.become("user")
        said = await shell(workspace, "whoami; pwd; ls -A /tests /logs/verifier; bash /tests/test.sh")
        assert said.split() == ["user", "/app", "/logs/verifier:", "/tests:", "data", "test.sh"]
        assert await workspace.read("/logs/verifier/reward.txt") == b"1"
        assert "Z" not in await shell(workspace, "cut -d' ' -f3 /proc/[0-9]*/stat")

    within(engine, Machine(image="ubuntu:24.04"), use)


def test_protected_commands_have_the_machines_files_variables_and_user_but_not_its_processes(engine, write):
    write({"env/Dockerfile": "FROM ubuntu:24.04\nENV A=image\nWORKDIR /srv", "host/file": "shown\n"})
    shown, images = Path("host/file").resolve(), []

    async def use(workspace):
        earlier = await workspace.spawn(["bash"])
        earlier.stdin.write(b"echo made > /made; touch /tests/planted; echo\n")
        await earlier.stdout.readline()
        workspace.become("user")
        images.extend(engine("images", "--all", "--quiet"))
        await workspace.protect(["/tests", "/logs/verifier"])
        said = await shell(workspace, f"whoami; pwd; echo $A $B; cat /made {shown}; ls /tests; touch /tests/new")
        assert said.split() == ["user", "/srv", "image", "task", "made", "shown"]
        assert (await shell(workspace, "cat /proc/[0-9]*/comm; :")).count("bash") == 1
        earlier.stdin.write(f"echo $(ls /tests; echo more 2>&1 >> {shown})\n".encode())
        assert re.fullmatch(b"planted .*Read-only file system\n", await earlier.stdout.readline())
        await workspace.end_processes()
        assert await earlier.wait() == 137

    within(engine, Machine(context=Path("env"), env={"B": "task"}, host_paths=[shown.parent]), use)
    assert sorted(engine("images", "--all", "--quiet")) == sorted(images)


def test_files_from_which_no_second_container_starts_are_the_programs_doing(docker):  # noqa: F811
    async def use(workspace):
        earlier = await workspace.spawn(["bash", "-c", "rm /usr/bin/sh; echo; read line"])
        await earlier.stdout.readline()
        with pytest.raises(OSError, match="No container starts from the machine's files"):
            await workspace.protect(["/tests"])

    within(docker, Machine(), use)


@pytest.mark.skipif(not shutil.which("slirp4netns"), reason="needs slirp4netns")
def test_a_rootless_network_does_not_lead_to_the_hosts_loopback(podman, serve, write, monkeypatch):  # noqa: F811
    write({"containers.conf": '[engine]\nnetwork_cmd_options = ["allow_host_loopback=true"]'})
    monkeypatch.setenv("CONTAINERS_CONF", str(Path("containers.conf").resolve()))
    rootless = {"host": {"hostname": "", "cpus": 1, "cgroupControllers": [], "security": {"rootless": True}}}
    default = read_facts(rootless | {"store": {"graphRoot": ""}}).network
    connect = ["bash", "-c", f": < /dev/tcp/10.0.2.2/{serve(lambda body: {}).server_port}"]  # slirp's name for it.
    codes = [
        within(podman, Machine(network=True), lambda one: one.run(connect), network=network).exit_code
        for network in ("slirp4netns", default)
    ]
    assert codes == [0, 1]


def test_a_wrecked_machine_is_the_programs_doing(podman):  # noqa: F811
    async def use(workspace):
        await shell(workspace, "rm /usr/bin/sh")
        assert (await workspace.run(["true"])).exit_code == 127
        with pytest.raises(OSError, match="no longer runs"):
            await workspace.put(Path(), "/tests")

    within(podman, Machine(), use)


def test_a_folder_is_built_once_by_its_content(podman, write):  # noqa: F811
    dockerfile = "FROM ubuntu:24.04\nCOPY a /\nRUN date +%N > /stamp\nWORKDIR /srv\nENV A=b\nUSER user"
    write({f"{name}/{file}": text for name in "xyz" for file, text in {"Dockerfile": dockerfile, "a": "1"}.items()})
    Path("z/a").write_text("2")

    async def stamp(sandbox, name):
        workspace = await sandbox.open(Machine(context=Path(name)))
        try:
            assert await shell(workspace, "whoami; pwd; echo $A") == "user\n/srv\nb\n"
            return await workspace.read("/stamp")
        finally:
            await workspace.close()

    async def run(names):
        async with started(podman, build_arguments=[*podman.options["build_arguments"], "--layers=false"]) as sandbox:
            return await asyncio.gather(*(stamp(sandbox, name) for name in names))

    first, again, twin = asyncio.run(run("xxy"))
    later, changed = asyncio.run(run("yz"))
    assert first == again == twin == later != changed


def test_docker_builds_too(docker, write):  # noqa: F811
    write({"env/Dockerfile": "FROM ubuntu:24.04\nCOPY a /data/", "env/a": "copied"})
    assert within(docker, Machine(context=Path("env")), lambda workspace: workspace.read("/data/a")) == b"copied"


@pytest.mark.parametrize(
    ("step", "seconds", "message"),
    [("echo no such thing; exit 1", 120, "no such thing"), ("sleep 99", 15, "than 15 s")],
)
def test_a_build_that_fails_or_overruns_says_so_and_leaves_nothing(podman, write, step, seconds, message):  # noqa: F811
    word = uuid.uuid4().hex
    write({"env/Dockerfile": f"FROM ubuntu:24.04\nRUN {step}; : {word}"})
    with pytest.raises(GymError, match=f"(?s)no image for .*env: `podman build` .*{message}"):
        within(podman, Machine(context=Path("env"), build_seconds=seconds), None)
    assert not processes_with(word)
    assert not podman("ps", "--all", "--quiet", "--external")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_build_outlives_a_run(podman, write, number):  # noqa: F811
    word = uuid.uuid4().hex
    write({"task/environment/Dockerfile": f"FROM ubuntu:24.04\nRUN sleep 200; : {word}", "task/task.toml": ""})
    write({"task/instruction.md": "Wait.", "task/tests/test.sh": "true"})
    command = [Path(sys.executable).with_name("gym"), "eval", "run", "task", "--agent", "noop", *podman.flags]
    with subprocess.Popen(command, start_new_session=True) as run:
        eventually(lambda: processes_with(word))
        os.killpg(run.pid, number)
    if number == signal.SIGKILL:
        eventually(lambda: not podman("ps", "--all", "--quiet", "--external"))
    assert not processes_with(word)
    assert not podman("ps", "--all", "--quiet", "--external")


def test_an_image_is_pulled_once(podman, write, monkeypatch):  # noqa: F811
    podman("save", "--format", "oci-dir", "--output", "saved", "ubuntu:24.04")
    manifest, asked = json.loads(Path("saved/index.json").read_text())["manifests"][0], []

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            digest = (self.path if "/blobs/" in self.path else manifest["digest"]).rpartition(":")[2]
            self.send_response(200)
            self.send_header("Content-Type", manifest["mediaType"])
            self.end_headers()
            self.wfile.write(Path("saved/blobs/sha256", digest).read_bytes())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        write({"registries.conf": f'[[registry]]\nlocation = "{address}"\ninsecure = true'})
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(Path("registries.conf").resolve()))
        for _ in range(2):
            assert within(podman, Machine(image=f"{address}/a/b:1"), lambda one: shell(one, "pwd")) == "/app\n"
        server.shutdown()
    assert asked.count("/v2/a/b/manifests/1") == 1


def test_an_image_that_cannot_be_pulled_is_named(engine, serve):
    name = f"127.0.0.1:{serve(lambda body: {}).server_port}/some/image:1"
    with pytest.raises(GymError, match=f"no image for {name}: `{engine.name} pull` failed"):
        within(engine, Machine(image=name), None)


@pytest.mark.parametrize("victim", ["container", "client"])
def test_a_broken_engine_is_never_an_exit_code(engine, victim):
    async def use(workspace):
        with pytest.raises(Unavailable, match="container is broken"):
            async with workspace.deadline(60):
                process = await workspace.spawn(["sh", "-c", "echo up; sleep 60"])
                await process.stdout.readline()
                if victim == "client":
                    process._client.kill()
                else:
                    await asyncio.to_thread(engine, "kill", *engine.containers())
                await process.stdout.read()
        with pytest.raises(Unavailable, match="container is broken"):
            await workspace.run(["true"])

    within(engine, Machine(), use)


def test_a_container_that_cannot_start_or_a_missing_user_raises(podman):  # noqa: F811
    with pytest.raises(Unavailable, match="unknown flag: --no-such"):
        within(podman, Machine(), None, run_arguments=["--no-such"])
    with pytest.raises(Unavailable, match="PID namespace of its own, and no --init"):
        within(podman, Machine(), None, run_arguments=[*podman.options["run_arguments"], "--init"])

    async def use(workspace):
        workspace.become("stranger")
        with pytest.raises(Unavailable, match="stranger"):
            await workspace.run(["true"])

    within(podman, Machine(), use)


def code_run(engine, *replies):
    rows = [{"input": f"Print 7. {one}", "tests": [{"input": "", "output": "7"}], "reply": one} for one in replies]
    Path("tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run = ["eval", "run", "--environment", "code", "--input", "tasks.jsonl", "--output", "out.jsonl", *engine.flags]
    return [*run, "--model-type", "replay", "--model", "tasks.jsonl", "+model_options.field=reply"]


def test_code_is_graded_in_containers(gym, engine):
    gym(*code_run(engine, "print(7)", "print(8)"))
    assert sorted(rollout.reward for rollout in gym_core.read_rollouts("out.jsonl")) == [0.0, 1.0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_a_run(engine, number):
    sleepers = [f"import time; time.sleep({60 + one})" for one in range(3)]
    command = [Path(sys.executable).with_name("gym"), *code_run(engine, *sleepers)]
    with subprocess.Popen(command, start_new_session=True) as run:
        eventually(engine.containers)
        os.killpg(run.pid, number)
    if number == signal.SIGKILL:
        time.sleep(10)  # For those that were still being made.
        eventually(lambda: not engine.containers())
    assert not engine.containers()


HOLD = """
import asyncio, json, sys, gym_core
from gym_plugins.sandboxes.containers.sandbox import Podman
async def main():
    sandbox = Podman(**json.loads(sys.argv[1]))
    await sandbox.start()
    workspace = await sandbox.open(gym_core.Machine())
    # While this holds its input open, the container does not notice that the run has gone.
    process = await workspace.spawn(["sh", "-c", "exec 5> /proc/1/fd/0; echo; sleep 200"])
    await process.stdout.readline()
    print("up", flush=True)
    await asyncio.sleep(200)
asyncio.run(main())
"""


def test_neither_of_a_machines_containers_outlives_kill_9(podman):  # noqa: F811
    script = HOLD.replace("exec 5> /proc/1/fd/0; ", "")
    with subprocess.Popen([sys.executable, "-c", script, json.dumps(podman.options)], stdout=subprocess.PIPE) as run:
        try:
            assert (run.stdout.readline(), len(podman.containers())) == (b"up\n", 2)
        finally:
            run.kill()
    eventually(lambda: not podman.containers())
    assert not podman("volume", "ls", "--quiet")


def test_the_next_run_removes_what_kill_9_left_and_nothing_of_a_living_run(podman):  # noqa: F811
    async def next_run():
        async with started(podman):
            pass

    with subprocess.Popen([sys.executable, "-c", HOLD, json.dumps(podman.options)], stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline() == b"up\n"
            held = podman.containers()
            asyncio.run(next_run())
            assert podman("ps", "--quiet") == held
        finally:
            run.kill()
    eventually(lambda: len(podman("ps", "--quiet")) == 1)  # The machine's second container removes itself.
    stranger = podman("create", "--label", "gym-core.run=of-another-machine", "ubuntu:24.04", "true")[0][:12]
    assert podman("ps", "--quiet")[0] in held
    asyncio.run(next_run())
    assert podman.containers() == [stranger]
    podman("rm", stranger)
    assert not list(Path(os.environ["XDG_STATE_HOME"]).rglob("*.lock"))
