"""What needs no engine: checks, against a script that answers `info`, and the wrapper's two formats."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from gym_core import GymError, Machine
from gym_plugins.sandboxes.containers.command import Output, setup_line
from gym_plugins.sandboxes.containers.sandbox import Docker, Podman

DOCKER = {"Name": "a", "DockerRootDir": "/b", "NCPU": 2, "MemoryLimit": True, "CpuCfsQuota": True, "PidsLimit": True}
ROOTLESS = {"host": {"hostname": "a", "cpus": 2, "cgroupControllers": ["pids"]}, "store": {"graphRoot": "/b"}}


@pytest.fixture
def answering(tmp_path, monkeypatch):
    """Makes a script the only `docker` and `podman` on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        for name in ("docker", "podman"):
            Path(name).write_text(f"#!/bin/sh\necho >> asked\n{script}\n")
            Path(name).chmod(0o755)

    return install


def test_check_says_what_will_not_hold_and_asks_once(answering):
    answering(f"echo '{json.dumps(DOCKER)}'")
    sandbox = Docker(network="none")
    assert len(sandbox.check(Machine(cpus=2))) == 1
    disk, processors, network = sandbox.check(Machine(cpus=4, network=True))
    assert ("disk" in disk, "fewer processors" in processors, "no network" in network) == (True, True, True)
    assert Path("asked").read_text() == "\n"
    answering(f"echo '{json.dumps(ROOTLESS)}'")
    assert [note.split()[3] for note in Podman().check(Machine(cpus=1))] == ["disk", "processors", "memory"]


def test_a_desktop_engine_gives_a_network_only_when_asked(answering):
    answering(f"echo '{json.dumps(DOCKER | {'OperatingSystem': 'Docker Desktop'})}'")
    with pytest.raises(GymError, match=r"reach your loopback.*network=bridge"):
        Docker().check(Machine(network=True))
    assert Docker(network="bridge").check(Machine(network=True)) == Docker().check(Machine())


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        (Machine(image="--privileged"), "not the name of an image"),
        (Machine(image="docker-archive:/a/b.tar"), "not the name of an image"),
        (Machine(context=Path("nowhere")), "cannot read .*Dockerfile"),
        (Machine(env={"a.b": "c"}), "variable named 'a.b'"),
        (Machine(host_paths=[Path("/no/such/file")]), "cannot mount /no/such/file"),
    ],
)
def test_check_refuses_by_name(answering, machine, message):
    answering(f"echo '{json.dumps(DOCKER)}'")
    assert Docker().check(Machine(image=f"registry.example:5000/a/b_c:1.2-x@sha256:{'0' * 64}"))
    with pytest.raises(GymError, match=message):
        Docker().check(machine)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "there is no docker on the PATH"),
        ("echo Cannot connect >&2; exit 1", "`docker info` failed: Cannot connect"),
        ("""echo '{"ServerErrors": ["Cannot connect"]}'""", "Cannot connect"),
        ("echo hello", "did not describe an engine: hello"),
    ],
)
def test_an_engine_that_does_not_answer_is_refused_before_the_run(answering, script, message):
    if script:
        answering(script)
    with pytest.raises(GymError, match=message):
        Docker().check(Machine())
    with pytest.raises(GymError, match=f"docker is not usable here: .*{message}.*another --sandbox"):
        asyncio.run(Docker().start())


@given(
    st.lists(st.sampled_from([b"\x01", b"\x01gym-", b"\x01gym-exit 1", b"x", b"\n"])), st.integers(1, 20), st.booleans()
)
def test_output_is_kept_whole_however_it_is_cut(pieces, size, has_code):
    async def main():
        stream, data = Output(), b"".join(pieces) + b"\x01gym-exit 042late" * has_code
        for start in range(0, len(data), size):
            stream.feed_data(data[start : start + size])
        stream.feed_eof()
        return await stream.read(), stream.exit_code

    assert asyncio.run(main()) == (b"".join(pieces), 42 if has_code else None)


@given(st.text("'\"\\$`\n\r ;#é(a)", max_size=10))
def test_a_variable_survives_the_shell(value):
    script = 'IFS= read -r line; gym_newline="\n"; eval "$line"; printf %s "$A"'
    done = subprocess.run(["/bin/sh", "-c", script], input=setup_line("/", {"A": value}), capture_output=True)
    assert os.fsdecode(done.stdout) == value
