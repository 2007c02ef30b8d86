"""When a hosted server gets a Ray, and who else can reach either, under checkouts of NeMo Gym 0.5.1 and 0.7.0."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

pytestmark = [pytest.mark.peer, pytest.mark.parametrize("version", ["0.5.1", "0.7.0"])]

BUILD = Path(__file__).resolve().parents[2] / "build"
APP = """
import asyncio
from nemo_gym.base_resources_server import BaseVerifyRequest, BaseVerifyResponse, SimpleResourcesServer
from nemo_gym.server_utils import is_nemo_gym_fastapi_entrypoint
from resources_servers.jar.rules import worth

class Jar(SimpleResourcesServer):
    async def verify(self, body: BaseVerifyRequest) -> BaseVerifyResponse:
        return BaseVerifyResponse(**body.model_dump(), reward=await asyncio.to_thread(worth))

if __name__ == "__main__":
    Jar.run_webserver()
elif is_nemo_gym_fastapi_entrypoint(__file__):
    app = Jar.run_webserver()
"""
RULES = {
    "unused": "import ray\ndef worth():\n    return 1",
    "task": "import ray\n@ray.remote\ndef one():\n    return 1\ndef worth():\n    return ray.get(one.remote())",
    "late": "def worth():\n    import ray\n    return ray.get(ray.remote(lambda: 1).remote())",
}
PEEK = r'exec 3<>"/dev/tcp/127.0.0.1/$0" && printf "GET / HTTP/1.0\r\n\r\n" >&3 && head -c 4 <&3'
JOIN = """
import os, sys
os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="guess")
from ray._raylet import GcsClient
GcsClient(sys.argv[1]).get_all_node_info(timeout=10)
"""


@pytest.fixture
def chosen(write, version):
    def choose(rules, workers=1):
        config = f"jar: {{resources_servers: {{jar: {{entrypoint: app.py, num_workers: {workers}}}}}}}"
        files = {"app.py": APP, "rules.py": RULES[rules], "configs/jar.yaml": config}
        files["data/example.jsonl"] = '{"input": "Go."}\n{"input": "Again."}'
        write({f"resources_servers/jar/{name}": text for name, text in files.items()})
        return "--search-dir", BUILD / f"nemo_gym-{version}", "--resources-server", "jar"

    return choose


@pytest.fixture
def ray_folder(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")  # The default of older versions of Ray.
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Short, since Ray puts sockets there.
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


def started_processes(ray_folder):
    """Return the processes that the command under test has started, by a variable that they inherit."""
    found = psutil.process_iter(["environ", "cmdline"])
    ours = [one for one in found if (one.info["environ"] or {}).get("RAY_TMPDIR") == str(ray_folder)]
    return [one for one in ours if one.pid != os.getpid()]


def test_the_venv_is_built(gym, chosen):
    assert Path(gym("env", "prefetch", *chosen("unused")).stdout.split()[-1]).exists()


@pytest.mark.offline
@pytest.mark.parametrize(("rules", "workers"), [("unused", 1), ("unused", 2), ("task", 1), ("late", 1)])
def test_ray_is_private_and_lasts_only_while_it_is_used(gym, peer, chosen, serve, rows, ray_folder, rules, workers):
    seen = []

    def policy(body):
        processes = started_processes(ray_folder)
        server = next(one for one in processes if "NEMO_GYM_CONFIG_DICT" in one.info["environ"])
        port = json.loads(server.info["environ"]["NEMO_GYM_CONFIG_DICT"])["head_server"]["port"]
        peeks = [
            subprocess.run(["bash", "-c", PEEK, str(port)], user=user, cwd="/", capture_output=True)
            for user in (0, 65534)
        ]
        words = [word for one in processes for word in one.info["cmdline"]]
        address = next((word.partition("=")[2] for word in words if word.startswith("--gcs-address=")), None)
        seen.append(
            {
                "replies": [one.stdout for one in peeks],
                "modes": [one.stat().st_mode & 0o777 for one in ray_folder.iterdir()],
                "has_dashboard": any(word.endswith("dashboard.py") for word in words),
                "joining": address and subprocess.run([peer.python, "-c", JOIN, address], capture_output=True).stderr,
            }
        )
        return {"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}]}

    gym("eval", "run", *chosen(rules, workers), "--model-url", serve(policy).url, "--concurrency", 1, "-o", "out.jsonl")
    assert [row["reward"] for row in rows("out.jsonl")] == [1, 1]
    for one, has_ray in zip(seen, (rules == "task", rules != "unused"), strict=True):
        assert (one["replies"], one["modes"], one["has_dashboard"]) == ([b"HTTP", b""], [0o700] * has_ray, False)
        assert b"AuthenticationError" in one["joining"] if has_ray else one["joining"] is None
    deadline = time.monotonic() + 60
    while started_processes(ray_folder) or list(ray_folder.iterdir()):
        assert time.monotonic() < deadline, "Ray has outlived the server"
        time.sleep(0.1)
