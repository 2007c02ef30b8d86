import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gym_core.files import Draft, replacing, scratch_folder

WRITER = """
import os, pathlib, sys
from gym_core.files import replacing, scratch_folder
{}
with {}:
    print(flush=True)
    sys.stdin.read()
"""


def names():
    return sorted(path.name for path in Path().iterdir())


def start_writer(block, before=""):
    command = [sys.executable, "-c", WRITER.format(before, block)]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert writer.stdout.readline()
    return writer


def write(name, content=b"new"):
    with replacing(Path(name)) as file:
        file.write(content)


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs unnamed files")
def test_a_killed_writer_leaves_nothing():
    write("out", b"old")
    with start_writer("replacing(pathlib.Path('out'))") as writer:
        writer.kill()
    assert (names(), Path("out").read_bytes()) == (["out"], b"old")


@pytest.mark.parametrize("block", ["replacing(pathlib.Path('out'))", "scratch_folder(pathlib.Path())"])
def test_a_named_draft_is_removed_once_its_writer_is_dead(block):
    Path(".mine.partial").touch()
    with start_writer(block, before="os.O_TMPFILE = 0") as writer:
        write("other")
        assert len(names()) == 3
        writer.kill()
    write("other")
    assert names() == [".mine.partial", "other"]


def test_a_draft_from_another_machine_is_removed_only_when_it_is_old():
    old, recent = (Path(f".gym-00000000-99999999-0000000{number}.partial") for number in range(2))
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    with scratch_folder(Path()):
        pass
    assert names() == [recent.name]


@pytest.mark.parametrize("lacking", ["nothing", "unnamed files", "links"])
def test_a_draft_can_be_read_and_then_takes_its_place(lacking, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EPERM, "no links")

    if lacking == "unnamed files":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    elif lacking == "links":
        monkeypatch.setattr(os, "link", refuse)
    Path("plain").touch()
    draft = Draft(Path("out"))
    with draft.open("wb") as file:
        file.write(b"rows")
    with draft.open("rb") as file:
        assert file.read() == b"rows"
    draft.commit()
    assert (names(), Path("out").read_bytes()) == (["out", "plain"], b"rows")
    assert Path("out").stat().st_mode == Path("plain").stat().st_mode
