"""Images under a real Apptainer: from a registry on the loopback, from a folder, and from a Dockerfile."""

import errno
import hashlib
import http.server
import io
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import uuid
from pathlib import Path

import pytest

from gym_core import GymError, Machine, Unavailable
from tests.plugins.containers.test_containers import eventually, processes_with, shell

pytestmark = pytest.mark.full

SETTINGS = {"Env": ["PATH=/usr/bin:/opt/bin", "A=$(b) c"], "WorkingDir": "/srv", "User": "user"}
SETTINGS["Entrypoint"] = ["sh", "-c", 'echo started > /tmp/entry; exec "$@"', "sh"]
OPEN = """
import asyncio, json, pathlib, sys, gym_core
from gym_plugins.sandboxes.apptainer.sandbox import Apptainer
async def main():
    await (sandbox := Apptainer(**json.loads(sys.argv[1]))).start()
    try:
        workspace = await sandbox.open(gym_core.Machine(image=sys.argv[2], context=pathlib.Path("env")))
        print((await workspace.run(["sh", "-c", "pwd"])).stdout.decode(), end="")
        await workspace.close()
    finally:
        await sandbox.close()
asyncio.run(main())
"""


def cached():
    return sorted(one.suffix for one in Path(os.environ["GYM_CACHE_DIR"], "apptainer").iterdir())


@pytest.fixture
def registry(base_folder, monkeypatch):
    """A registry that has one image under every name but `missing`. It lists the paths that it is asked for."""
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
        archive.add(base_folder, ".")
    blobs = {}

    def blob(kind, content):
        blobs[digest := f"sha256:{hashlib.sha256(content).hexdigest()}"] = content
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(content)}

    layers = [blob("layer.v1.tar", layer.getvalue())]
    config = {"os": "linux", "architecture": {"x86_64": "amd64"}.get(platform.machine(), "arm64"), "config": SETTINGS}
    config["rootfs"] = {"type": "layers", "diff_ids": [layers[0]["digest"]]}
    manifest = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "layers": layers}
    manifest["config"] = blob("config.v1+json", json.dumps(config).encode())

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(404 if "missing" in self.path else 200)
            self.send_header("Content-Type", manifest["mediaType"])
            self.end_headers()
            self.wfile.write(blobs.get(self.path.rpartition("/")[2]) or json.dumps(manifest).encode())

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("APPTAINER_NO_HTTPS", "1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.address, server.layer = [], f"127.0.0.1:{server.server_port}", layers[0]["digest"]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_processes_that_ask_at_once_pull_an_image_once_and_get_its_settings(registry, options, within, monkeypatch):
    monkeypatch.setenv("APPTAINER_SANDBOX", "1")  # Apptainer would build a folder.
    name = f"{registry.address}/a/b:1"
    command = [sys.executable, "-c", OPEN, json.dumps(options), name]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert [run.communicate()[0] for run in runs] == [b"/srv\n"] * 3
    assert (registry.asked.count(f"/v2/a/b/blobs/{registry.layer}"), cached()) == (1, [".lock", ".sif"])
    registry.asked.clear()
    said = within(lambda one: shell(one, "whoami; echo $A; cat /tmp/entry"), Machine(image=f"docker://{name}"))
    assert (said, registry.asked) == ("user\n$(b) c\nstarted\n", [])


def test_an_image_that_cannot_be_had_is_named_with_the_fix(registry, within, write):
    with pytest.raises(GymError, match=rf"(?s)no image for {registry.address}/missing:latest.*sandbox_options\.images"):
        within(None, Machine(image=f"{registry.address}/missing"))
    write({"broken.sif": "no image", "empty/file": ""})
    with pytest.raises(GymError, match=r"no image for .*broken\.sif: `apptainer sif` failed"):
        within(None, image="broken.sif")
    with pytest.raises(Unavailable, match=r"could not start a container: .*/bin/sh"):
        within(None, image="./empty")


def test_a_folder_is_converted_once_until_it_changes_also_where_there_are_no_locks(base_folder, within, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", no_locks)
    folder = shutil.copytree(base_folder, "folder", symlinks=True, ignore=shutil.ignore_patterns("python*"))
    for text, count in (("one", 1), (None, 1), ("two", 2)):
        if text:
            Path(folder, "note").write_text(text)
        assert within(lambda one: shell(one, "cat /note"), image="./folder") == (text or "one")
        assert cached().count(".sif") == count


DOCKERFILE = """
ARG TAG=24.04
FROM ubuntu:$TAG
ARG TAG
ARG WORD=argument
ENV PATH=/opt/bin:$PATH A="$WORD $TAG"
COPY tool /bin
COPY data/ /data/
WORKDIR /srv
SHELL ["bash", "-c"]
RUN [[ $WORD == argument ]] && tool > made && chown user:user made \\
    && date +%N > /stamp && chmod 0 /stamp && echo "$A_SECRET" > /leak
USER user
RUN ["sh", "-c", "whoami >> made"]
ENV LATER=yes
"""


def test_a_dockerfile_is_built_once_by_its_content(within, write, monkeypatch):
    monkeypatch.setenv("A_SECRET", "hunter2")
    files = {"Dockerfile": DOCKERFILE, "tool": "#!/bin/sh\necho tool", "data/a": "1"}
    write({f"{name}/{file}": text for name in "xyz" for file, text in files.items()} | {"z/data/a": "2"})
    for name in "xyz":
        Path(name, "tool").chmod(0o755)

    async def stamp(workspace):
        said = await shell(workspace, "whoami; pwd; echo $A $LATER $WORD ${PATH%%:*}; cat made /leak; readlink /bin")
        assert said.split() == ["user", "/srv", "argument", "24.04", "yes", "/opt/bin", "tool", "user", "usr/bin"]
        workspace.become("root")
        return await workspace.read("/stamp")

    first, twin, changed = (within(stamp, Machine(context=Path(name))) for name in "xyz")
    assert first == twin != changed


def test_a_dockerfile_that_only_copies_needs_no_build_and_takes_none_of_the_disk(within, write):
    write({"env/Dockerfile": "FROM ubuntu:24.04\nCOPY big /usr/lib/", "env/big": "x" * (3 << 20)})
    script = "wc -c < /usr/lib/big; head -c 1M /dev/zero > more"
    assert within(lambda one: shell(one, script), Machine(context=Path("env"), disk_mb=2)) == f"{3 << 20}\n"
    assert not Path(os.environ["GYM_CACHE_DIR"], "apptainer").exists()


@pytest.mark.parametrize(
    ("step", "seconds", "message"),
    [("echo no such thing; exit 3", 120, "Line 2 .*exit code 3. no such thing"), ("sleep 99", 10, "more than 10 s")],
)
def test_a_build_that_fails_or_overruns_says_so_and_leaves_nothing(within, write, step, seconds, message):
    word = uuid.uuid4().hex
    write({"env/Dockerfile": f"FROM ubuntu:24.04\nRUN {step}; : {word}"})
    with pytest.raises(GymError, match=f"no image for .*env: .*{message}"):
        within(None, Machine(context=Path("env"), build_seconds=seconds))
    assert (processes_with(word), cached()) == ([], [".lock"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("moment", ["step", "mksquashfs"])
def test_no_build_outlives_a_run(options, write, tmp_path, number, moment):
    word = uuid.uuid4().hex
    write({"env/Dockerfile": f"FROM ubuntu:24.04\nRUN sleep {200 if moment == 'step' else 0}; : {word}"})
    (scratch := tmp_path / "tmp").mkdir()
    command, env = [sys.executable, "-c", OPEN, json.dumps(options), ""], os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=env, start_new_session=True) as run:
        eventually(lambda: processes_with(word if moment == "step" else f"mksquashfs\0{scratch}"))
        os.killpg(run.pid, number)
    eventually(lambda: not processes_with(word) and not processes_with(str(scratch)))
    assert (list(scratch.iterdir()), cached()) == ([], [".lock"])
