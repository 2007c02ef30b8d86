"""Against a real Ray. `make test-full` runs these where only loopback exists."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.full

RAY = str(Path(sys.executable).with_name("ray"))
KEY = "sk-not-for-the-logs"
JOIN = "import sys, ray._raylet; print(ray._raylet.GcsClient(sys.argv[1]).get_all_node_info(timeout=10))"
PROGRAM = """
import os, sys, ray
from gym_core import evaluate

def run(name, **options):
    before = dict(os.environ)
    settings = {"environment": "calculator", "limit": 2, "model_url": sys.argv[1], "output": name}
    evaluate(**settings, executor="ray", workers=1, executor_options=options)
    assert all(os.environ.get(name) == before.get(name) for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN"))

run("local")
run("again")
run("joined", address=sys.argv[2])
ray.init(sys.argv[2])
run("initialised")
assert ray.get(ray.remote(lambda: 7).remote()) == 7
"""


@pytest.fixture(autouse=True)
def ray_folder(monkeypatch):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("starts Ray, and so runs only where there is no network")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Short, since it holds sockets.
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


def processes(*selection):
    return subprocess.run(["ps", "-ww", "-o", "pid=,args=", *selection], capture_output=True, text=True).stdout


@pytest.fixture
def cluster(dice, monkeypatch, request):
    """Its address, and two nodes with a CPU each. Neither can see the run's plugins."""
    nodes = []
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)  # It forbids a second node.
    monkeypatch.setenv("RAY_AUTH_MODE", getattr(request, "param", "token"))
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())

    def start(*flags):
        hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none plugins && exec "$@"', "sh"]
        command = [
            *hidden,
            RAY,
            "start",
            "--block",
            "--node-ip-address=127.0.0.2",
            "--num-cpus=1",
            "--object-store-memory=100000000",
            *flags,
        ]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        nodes.append(subprocess.Popen(command, env=os.environ | {"PYTHONUNBUFFERED": "1"}, **options))
        said = ""
        while "Ray runtime started" not in said:
            said += nodes[-1].stdout.readline() or pytest.fail(said)

    try:
        start("--head", "--port=6399", "--include-dashboard=false", "--disable-usage-stats")
        start("--address=127.0.0.2:6399", "--min-worker-port=20000", "--max-worker-port=20100")
        yield "127.0.0.2:6399", nodes
    finally:
        for node in nodes:
            kill(node)
            node.stdout.close()


def kill(node):
    for line in processes("--sid", str(node.pid)).splitlines():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(line.split()[0]), signal.SIGKILL)
    node.wait()


def test_two_nodes_get_the_plugin_and_give_the_same_rollouts_though_one_dies(gym, dice, cluster, ray_folder):
    address, nodes = cluster
    dice.write_tasks(gate=range(4, 12))
    run = dice.start("spread", "--executor", "ray", f"+ray_head_node_address={address}", "--model-api-key", KEY)
    workers = dice.held_workers(2, "spread/rollouts.jsonl")
    assert len({(dice.gate.parent / f"{pid}.pid").read_text() for pid in workers}) == 2
    kill(nodes[1])
    dice.gate.touch()
    said = run.communicate()[0]
    assert run.returncode == 0 and "A worker has died" in said, said
    gym(*dice.words("inline"))
    assert dice.rollouts("spread") == dice.rollouts("inline")
    assert not [file for file in ray_folder.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    assert "gym_core.workers.main" not in processes("-p", ",".join(map(str, workers)))


def test_a_local_ray_keeps_to_loopback_runs_no_prober_and_ends_on_sigterm(gym, dice, ray_folder, monkeypatch):
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.delenv(name, raising=False)
    dice.write_tasks(gate=range(4, 12))
    run = dice.start("out", "--executor", "ray", "--workers", "2")
    dice.held_workers(2, "out/rollouts.jsonl")
    ours = [line for line in processes("-e").splitlines() if str(ray_folder) in line]
    assert any("raylet" in line for line in ours) and not any("dashboard/dashboard.py" in line for line in ours)
    listening = subprocess.run(["ss", "-Hltn"], capture_output=True, text=True).stdout.splitlines()
    assert [line for line in listening if "127.0.0.1" not in line.split()[3]] == []
    run.terminate()
    said = run.communicate()[0]
    assert run.returncode == 143 and "Interrupted" in said and "SIGTERM" not in said, said
    time.sleep(2)
    assert str(ray_folder) not in processes("-e")
    dice.gate.touch()
    gym(*dice.words("out", "--resume", "--executor", "ray"))
    assert len(dice.rollouts("out")) == 24


def wait_until_empty(folder):
    deadline = time.monotonic() + 60
    while list(folder.iterdir()):
        assert time.monotonic() < deadline, "Ray's folder has outlived the run"
        time.sleep(0.1)


def test_a_local_ray_gives_nothing_without_its_token_and_leaves_nothing(dice, ray_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")  # The default of older versions of Ray.
    ray_folder.chmod(0o755)
    dice.write_tasks(gate=range(4, 12))
    run = dice.start("out", "--executor", "ray", "--workers", "1")
    dice.held_workers(1, "out/rollouts.jsonl")
    raylet = next(one for one in psutil.Process(run.pid).children() if one.name() == "raylet")
    address = next(word.partition("=")[2] for word in raylet.cmdline() if word.startswith("--gcs-address="))
    token = raylet.environ()["RAY_AUTH_TOKEN"]

    def join(mode, given):
        variables = os.environ | {"RAY_AUTH_MODE": mode, "RAY_AUTH_TOKEN": given}
        return subprocess.run([sys.executable, "-c", JOIN, address], env=variables, capture_output=True, text=True)

    assert "node_id" in join("token", token).stdout
    for refused in (join("disabled", ""), join("token", "guess")):
        assert "node_id" not in refused.stdout and "AuthenticationError" in refused.stderr
    (private,) = ray_folder.iterdir()
    assert list(private.rglob("raylet.out"))
    assert b"denied" in subprocess.run(["ls", private], user=65534, cwd="/", capture_output=True).stderr
    files = [file for folder in (ray_folder, tmp_path, Path.home() / ".ray") for file in folder.rglob("*")]
    assert not [file for file in files if file.is_file() and token.encode() in file.read_bytes()]
    assert token not in processes("-e")
    run.kill()
    wait_until_empty(ray_folder)


@pytest.mark.parametrize("cluster", ["token", "disabled"], indirect=True)
def test_one_program_starts_ray_twice_and_then_uses_its_own_cluster(serve, cluster, ray_folder, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(own := ray_folder / "own"))
    own.mkdir()
    model = serve(lambda body: {"choices": [{"message": {"content": "1"}, "finish_reason": "stop"}]})
    done = subprocess.run([sys.executable, "-c", PROGRAM, model.url, cluster[0]], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for name in ("local", "again", "joined", "initialised"):
        assert len(Path(name, "rollouts.jsonl").read_text().splitlines()) == 2
    wait_until_empty(own)


def test_a_cluster_that_is_not_there(gym, dice):
    said = gym(*dice.words("out", "--executor", "ray", "+executor_options.address=127.0.0.1:6398"), status=1).stderr
    assert said.startswith("Error: Cannot reach the Ray cluster at 127.0.0.1:6398"), said
