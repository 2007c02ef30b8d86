"""Fixtures: a Podman with a store of its own, and Docker's real client talking to it. No registry is ever asked.

Another plugin's tests get them with `from tests.plugins.containers.engines import podman, podman_store`.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

BASES = ("python:3.12-slim", "python:3.13-slim", "ubuntu:24.04", "debian:bookworm-slim")
"""Each is a name for the same small image, made of this machine's own programs."""

_PROGRAMS = """
sh bash env cat chmod chown cp mv rm mkdir rmdir ln ls touch head tail wc sort uniq cut tr tee sleep timeout id whoami
date dirname basename readlink realpath stat mktemp seq printf echo test true false od base64 sha256sum md5sum stty
setsid nohup mkfifo sed grep awk find xargs diff cmp tar gzip nl paste comm dd python3
"""
_ACCOUNTS = {
    "passwd": "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\nnobody:x:65534:65534::/:/bin/sh\n",
    "group": "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n",
}
_ULIMITS = ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=4096:4096"]


@dataclass
class Engine:
    name: str
    options: dict
    """The sandbox's."""

    @property
    def flags(self):
        """For `gym eval run`."""
        return ["--sandbox", self.name, *(f"+sandbox_options.{k}={json.dumps(v)}" for k, v in self.options.items())]

    def __call__(self, *arguments):
        """Run the engine's own command, and return the words that it prints."""
        command = [self.name, *self.options["engine_arguments"], *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=_local())
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    def containers(self):
        return self("ps", "--all", "--quiet")


def _local():
    """Return the environment without the variable by which other tests keep Podman from working."""
    return {name: value for name, value in os.environ.items() if name != "CONTAINER_HOST"}


def _root_file_system(root):
    for name in ("usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "usr/local/bin", "etc", "root", "home/user", "tmp"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "tmp").chmod(0o1777)
    (root / "usr/bin/python").symlink_to("python3")
    for name, text in _ACCOUNTS.items():
        (root / "etc" / name).write_text(text)
    programs = [shutil.copy(shutil.which(name, path=os.defpath), root / "usr/bin") for name in _PROGRAMS.split()]
    library = Path(subprocess.getoutput("/usr/bin/python3 -c 'import os; print(os.__file__)'")).parent
    unused = shutil.ignore_patterns("config-*", "test", "lib2to3", "pydoc_data", "distutils", "sitecustomize*")
    shutil.copytree(library, root / library.relative_to("/"), ignore=unused)
    linked = subprocess.run(["ldd", *programs, *library.glob("lib-dynload/*.so")], capture_output=True, text=True)
    for path in set(re.findall(r"(/\S+) \(0x", linked.stdout)):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])


@pytest.fixture(scope="session")
def podman_store():
    if not (shutil.which("podman") and shutil.which("runc")):
        pytest.skip("needs Podman: apt-get install podman runc")
    # Short, since sockets lie in it. Podman tidies up after a command late, and may write here while this is removed.
    with tempfile.TemporaryDirectory(prefix="podman-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        arguments = ["--runtime", "runc", "--storage-driver", "vfs", "--cgroup-manager", "cgroupfs"]
        arguments += [word for part in ("root", "runroot", "tmpdir") for word in (f"--{part}", f"{folder}/{part}")]
        options = {"engine_arguments": arguments, "run_arguments": _ULIMITS, "build_arguments": _ULIMITS}
        engine = Engine("podman", options | {"network": "none"})
        _root_file_system(folder / "base")
        with tarfile.open(folder / "base.tar", "w") as archive:
            archive.add(folder / "base", ".")
        image = engine("import", "--change", "ENV PATH=/usr/local/bin:/usr/bin:/bin", folder / "base.tar")[-1]
        engine("tag", image, *(f"docker.io/library/{base}" for base in BASES))
        yield engine
        engine("rm", "--all", "--force", "--time", "0")
        subprocess.run(["umount", "--quiet", folder / "root/vfs"], capture_output=True)


@pytest.fixture
def podman(podman_store, tmp_path_factory, monkeypatch):
    """An `Engine`. The test fails if it leaves a container behind."""
    state = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{state}/no-docker.sock")
    monkeypatch.delenv("CONTAINER_HOST", raising=False)
    yield podman_store
    left = podman_store.containers()
    podman_store("rm", "--all", "--force", "--time", "0")
    assert not left


@pytest.fixture(scope="session")
def docker_socket(podman_store):
    if not shutil.which("docker"):
        pytest.skip("needs Docker's client")
    arguments = podman_store.options["engine_arguments"]
    socket = Path(arguments[-1]).with_name("docker.sock")
    command = ["podman", *arguments, "system", "service", "--time", "0", f"unix://{socket}"]
    with subprocess.Popen(command, env=_local()) as service:
        while not socket.exists() and service.poll() is None:
            time.sleep(0.05)
        yield socket
        service.terminate()


@pytest.fixture
def docker(podman, docker_socket, tmp_path_factory, monkeypatch):
    """An `Engine`: Docker's client, with Podman's service in the place of Docker's."""
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")  # Podman has only the older builder's routes.
    # Podman 4.3's service cannot read this client's request for `commit`, so Podman's own client sends that one.
    own, real = shlex.join(["podman", *podman.options["engine_arguments"]]), shlex.quote(shutil.which("docker"))
    script = tmp_path_factory.mktemp("bin") / "docker"
    script.write_text(f'#!/bin/sh\nif [ "$3" = commit ]; then shift 2; exec {own} "$@"; fi\nexec {real} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
    # Podman's service refuses a build with --ulimit, so here a Dockerfile can have no RUN.
    options = {"engine_arguments": ["--host", f"unix://{docker_socket}"], "build_arguments": []}
    return Engine("docker", podman.options | options)
