"""`gym env start` beside NeMo Gym's, in one run. Exits with 1 if a ratio is past its target.

NeMo Gym starts Ray, so run this where only loopback exists, as `make perf-peer` does. It needs Linux.
Both serve `example_single_tool_call` with `simple_agent` and `vllm_model`, against the scripted model.
"""

import argparse
import asyncio
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import uvloop
from reference import ROOT, scripted_model

NAME = "example_single_tool_call"
HEAD = "http://127.0.0.1:11000"
TOOL = {"type": "function", "name": "get_weather", "strict": True}
TOOL["parameters"] = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ROW = {"responses_create_params": {"input": [{"role": "user", "content": "Is it cold?"}], "tools": [TOOL]}}
PEER_SERVERS = (
    f"resources_servers/{NAME}",
    "responses_api_agents/simple_agent",
    "responses_api_models/vllm_model",
    "environment_servers/legacy_agent",
)


def family(root):
    """The CPU seconds of `root` and of each process below it, by id, with those of the children that it waited for."""
    parents, seconds = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # It ended meanwhile.
            pid, fields = int(stat.parent.name), stat.read_text().rpartition(") ")[2].split()
            parents[pid], seconds[pid] = int(fields[1]), sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    members = {root}
    while more := {pid for pid, parent in parents.items() if parent in members} - members:
        members |= more
    return {pid: seconds[pid] for pid in members & seconds.keys()}


def megabytes(pids):
    """Proportional set size, so that pages which processes share count once."""
    lines = []
    for pid in pids:
        with suppress(OSError):
            lines += Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


class Served:
    def __init__(self, pid, seconds):
        self.pid, self.seconds = pid, seconds

    def cpu(self):
        return sum(family(self.pid).values())

    def megabytes(self):
        return megabytes(family(self.pid))


def without_installing(venv, folder):
    """The overrides with which NeMo Gym runs every server from `venv`, and builds none of its own."""
    for server in PEER_SERVERS:
        Path(folder, "venvs", server).mkdir(parents=True)
        Path(folder, "venvs", server, ".venv").symlink_to(venv.resolve())
    return "+skip_venv_if_present=true", f"+uv_venv_dir={folder}/venvs"


@contextmanager
def served(gym, url, folder, *more):
    model = ["--model-type", "vllm_model", "--model-url", url, "--model", "scripted", "--model-api-key", "none"]
    command = [gym, "env", "start", "--resources-server", NAME, *model, *more]
    log, began = Path(folder, "log"), time.perf_counter()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    variables |= {"PYTHONUNBUFFERED": "1", "RAY_TMPDIR": str(folder)}  # Or Ray joins the last cluster that it saw.
    with log.open("w") as out:
        process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=out, env=variables)
    try:
        while "servers ready!" not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.02)
        yield Served(process.pid, time.perf_counter() - began)
    finally:
        for pid in family(process.pid):  # NeMo Gym does not always end on Ctrl-C.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()


async def repeat(instance, count, width, act):
    """`act(post)` `count` times, `width` at once. `post` takes a path, a body and cookies."""
    connector, jar = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
    async with aiohttp.ClientSession(connector=connector, cookie_jar=jar) as session:
        async with session.get(f"{HEAD}/server_instances") as reply:
            url = next(one["url"] for one in await reply.json() if one["process_name"] == instance)

        async def post(path, body, cookies=None):
            async with session.post(url + path, json=body, cookies=cookies, raise_for_status=True) as reply:
                return await reply.json(), reply.cookies

        async def work():
            for _ in jobs:
                await act(post)

        jobs = iter(range(count))
        await asyncio.gather(*(work() for _ in range(width)))


def run_cost(servers, count):
    async def run(post):
        assert (await post("/run", ROW))[0]["reward"] == 1

    uvloop.run(repeat(f"{NAME}_environment_server", 300, 256, run))
    before = servers.cpu()
    uvloop.run(repeat(f"{NAME}_environment_server", count, 256, run))
    return 1000 * (servers.cpu() - before) / count


def sessions(count, width):
    """Each is seeded, waits until `width` are open if that is all of them, calls a tool and is verified."""
    everyone = asyncio.Barrier(width) if count == width else None
    call = {"type": "function_call", "call_id": "c", "name": "get_weather", "arguments": "{}"}

    async def play(post):
        _, cookies = await post("/seed_session", ROW)
        if everyone:
            await everyone.wait()
        await post("/get_weather", {"city": "Oslo"}, cookies)
        assert (await post("/verify", ROW | {"response": {"output": [call]}}, cookies))[0]["reward"] == 1

    uvloop.run(repeat(NAME, count, width, play))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, default=ROOT / "build/nemo-gym-venv", help="the venv with NeMo Gym")
    parser.add_argument("--sessions", type=int, default=100_000)
    options = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    with scripted_model() as url, tempfile.TemporaryDirectory() as folder:
        ours = Path(sys.executable).with_name("gym"), url, folder
        theirs = options.peer / "bin/gym", url, folder, *without_installing(options.peer, folder)
        for contender in (theirs, ours):  # The first start compiles, and fills the disk cache.
            with served(*contender):
                pass
        with served(*theirs) as servers:
            peer = servers.seconds, servers.megabytes(), run_cost(servers, 1_500)
        print("NeMo Gym is measured", file=sys.stderr, flush=True)
        with served(*ours) as servers:
            own = servers.seconds, servers.megabytes(), run_cost(servers, 10_000)
            print(f"gym-core is measured: {own}, against {peer}", file=sys.stderr, flush=True)
            sessions(4096, 4096)
            sessions(10_000, 256)
            early = servers.megabytes()
            sessions(options.sessions, 256)
            late = servers.megabytes()
    rows = zip(("Seconds until ready", "MB when ready", "ms of CPU per /run"), own, peer, (12, 10, 8), strict=True)
    missed = late > 1.1 * early
    print(f"{'':22}{'gym-core':>10}{'NeMo Gym':>10}{'ratio':>8}{'target':>8}")
    for label, mine, other, target in rows:
        print(f"{label:22}{mine:10.2f}{other:10.2f}{other / mine:8.1f}{target:8}")
        missed |= other / mine < target
    print(
        f"4,096 sessions at once: no error. {early:.0f} MB before {options.sessions:,} more, and {late:.0f} MB after."
    )
    sys.exit(missed)


if __name__ == "__main__":
    main()
