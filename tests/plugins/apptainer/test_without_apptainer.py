"""What is refused, and what is said, before Apptainer would start a container."""

import asyncio
import os
from pathlib import Path

import pytest

from gym_core import GymError, Machine
from gym_plugins.sandboxes.apptainer.images import locate
from gym_plugins.sandboxes.apptainer.sandbox import Apptainer


@pytest.fixture
def installed(write, tmp_path, monkeypatch):
    """An ordinary user on a recent Linux, with a program named apptainer that does not work."""
    write({"bin/apptainer": "#!/bin/sh\necho 'FATAL: no configuration' >&2; exit 255"})
    Path("bin/apptainer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr("platform.release", lambda: "5.14.0-427.el9")


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        ("docker://docker.io/python:3.12", "docker.io/library/python:3.12"),
        ("me/tool:1", "docker.io/me/tool:1"),
        ("localhost:5000/tool", "localhost:5000/tool:latest"),
        ("localhost:5000/tool:1@sha256:ab", "localhost:5000/tool@sha256:ab"),
    ],
)
def test_all_spellings_of_a_reference_are_one_image(name, reference):
    assert locate(name) == reference


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("FROM a AS b\nFROM c", "FROM on line 2 .*second stage.*Build the image with Docker or Podman"),
        ("FROM a\nRUN --mount=type=secret,id=a true", "RUN on line 2 .*--mount=type=secret.*Build the image"),
        ("FROM a\nRUN cat <<'END'\nx\nEND", "RUN on line 2 .*here-document"),
        ("FROM a\nCOPY --from=b /c /d", "COPY on line 2 .*--from=b"),
        ("FROM a\nCOPY ../outside /", "COPY on line 2 .*leads out"),
        ("FROM a\nONBUILD RUN true", "ONBUILD on line 2"),
        ("FROM /home", "FROM on line 1 .*not the name of an image"),
        ("FROM scratch", "with a /bin/sh"),
        ("RUN true", "FROM must come first"),
        ("ARG A", "has no FROM"),
    ],
)
def test_a_dockerfile_that_cannot_be_built_is_refused_by_its_line(installed, write, lines, message):
    write({"env/Dockerfile": lines})
    with pytest.raises(GymError, match=message):
        Apptainer().check(Machine(context=Path("env")))


def test_a_task_cannot_name_a_folder_of_the_hosts_as_its_image(installed, tmp_path):
    with pytest.raises(GymError, match=r"is a folder.*sandbox_options\.images"):
        Apptainer().check(Machine(image=str(tmp_path)))


def test_check_says_what_will_not_hold(installed):
    notes = Apptainer(network="host").check(Machine(cpus=0.5, network=True))
    for word, note in zip(["users", "processors", "loopback"], notes, strict=True):
        assert word in note
    with pytest.raises(GymError, match=r"needs slirp4netns.*network=none.*network=host"):
        Apptainer().check(Machine(network=True))


@pytest.mark.parametrize(
    ("target", "value", "message"),
    [
        ("os.geteuid", 0, "as an ordinary user"),
        ("platform.release", "4.18.0-553.el8", "needs Linux 5.14"),
        ("shutil.which", None, "no apptainer on the PATH"),
        ("os.geteuid", 1000, "no configuration"),
    ],
)
def test_a_run_is_refused_where_the_sandbox_cannot_work(installed, monkeypatch, target, value, message):
    monkeypatch.setattr(target, lambda *_: value)
    with pytest.raises(GymError, match=f"apptainer is not usable here: .*{message}"):
        asyncio.run(Apptainer().start())
