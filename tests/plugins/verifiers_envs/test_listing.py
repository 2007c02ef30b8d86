"""Listing reads files only, so a venv of empty folders serves."""

import json
import sys
from pathlib import Path

import pytest

SITE = "venv/lib/python{}.{}/site-packages".format(*sys.version_info)


@pytest.fixture
def venv(write):
    def metadata(name, version="1.0", requires="verifiers>=0.1"):
        text = f"Name: {name}\nVersion: {version}\nSummary: All about {name}\nRequires-Dist: {requires}\n"
        return {f"{SITE}/{name.replace('-', '_')}-{version}.dist-info/METADATA": text}

    origin = {"url": Path("project").absolute().as_uri(), "dir_info": {"editable": True}}
    write(
        {
            "venv/bin/python": "",
            "venv/pyvenv.cfg": "",
            **metadata("verifiers", "0.4.0", "httpx"),
            **metadata("word-ladder"),
            f"{SITE}/word_ladder/taskset.py": "raise SystemExit\nclass Ladders(vf.Taskset[Ladder]): ...",
            **metadata("old-riddles"),
            f"{SITE}/old_riddles-1.0.dist-info/direct_url.json": json.dumps(origin),
            "project/old_riddles.py": "def load_environment(): ...",
            **metadata("trainer"),
            f"{SITE}/trainer.py": "import verifiers",
            **metadata("stranger", requires="verifiers-like"),
            f"{SITE}/stranger.py": "def load_environment(): ...",
        }
    )
    return "venv"


def test_the_packages_that_define_an_environment_are_listed_and_found(gym, venv):
    assert "verifiers (+2)" in gym("list", "environments", "--search-dir", venv).stdout
    assert "verifiers/old-riddles" in gym("search", "riddles", "--search-dir", venv).stdout
    assert "All about word-ladder" in gym("search", "ladder", "--search-dir", venv).stdout


def test_a_run_must_name_the_environment(gym, venv, saying):
    done = gym("eval", "run", "--environment", "verifiers", "--search-dir", venv, *saying("x"), status=None)
    assert "as in --environment verifiers/NAME" in done.stderr
