"""A program written from the docs keeps working: no documented name, argument, flag, key or route disappears."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PROMISED = set((HERE / "public.txt").read_text().splitlines())


@pytest.fixture(scope="module")
def names():
    listed = subprocess.run([sys.executable, HERE / "surface.py"], capture_output=True, text=True)
    assert listed.returncode == 0, listed.stderr
    lines = listed.stdout.splitlines()
    return {"present": {line[2:] for line in lines}, "documented": {line[2:] for line in lines if line[0] == "+"}}


def test_every_promised_name_is_there(names):
    assert sorted(PROMISED - names["present"]) == [], "these were released, and must stay"


def test_every_documented_name_is_promised(names):
    assert sorted(names["documented"] - PROMISED) == [], "the docs show these, so run `make promises`"


def test_every_promised_name_is_documented(names):
    undocumented = (PROMISED & names["present"]) - names["documented"]
    assert sorted(undocumented) == [], "the docs must show these. Only an unreleased name may leave public.txt"
