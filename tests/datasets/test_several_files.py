import gzip
import hashlib
import json
from pathlib import Path

import pytest

import gym_core
from gym_core import GymError
from gym_core.testing import ScriptedModel

FILES = {"easy.json": '{"examples": [["1+1", 2]]}', "sets/hard.json": '{"examples": [["9*9", 81], ["7*8", 56]]}'}
LOADER = """
import gzip, json

def load(files):
    for name, path in files.items():
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        yield from ({"input": q, "answer": a, "set": name} for q, a in json.loads(text)["examples"])
"""


@pytest.fixture
def run(write, serve, waits):
    closed = serve(lambda body: None)
    closed.stop()
    files = {
        name: {"url": f"{closed.url}/{name}", "sha256": hashlib.sha256(text.encode()).hexdigest()}
        for name, text in FILES.items()
    }
    source = {"files": files, "access": "Accept the terms first."}
    entry = {"environment": "math", "source": source, "loader": "several_sets:load", "flavors": {"again": {}}}
    write({"gym.yaml": json.dumps({"benchmarks": {"sets": entry}}), "several_sets.py": LOADER})
    write({f"copy/{name}": text for name, text in FILES.items()})
    return lambda name="sets", **settings: gym_core.evaluate(benchmark=name, model=ScriptedModel("2"), **settings)


def test_a_folder_is_the_source_and_flavors_share_the_cache(run):
    hard = Path("copy/sets/hard.json")
    hard.with_suffix(".json.gz").write_bytes(gzip.compress(hard.read_bytes()))
    hard.unlink()
    assert run(source="copy").mean_reward == pytest.approx(1 / 3)
    assert run("sets/again").scored == 3


def test_a_part_of_the_files_must_be_asked_for(run, caplog):
    Path("copy/sets/hard.json").unlink()
    with pytest.raises(GymError, match=r"lacks 1 of the 2 files of sets, such as sets/hard\.json"):
        run(source="copy")
    assert run(source="copy", allow_unpinned=True).scored == 1
    assert run(allow_unpinned=True).scored == 1
    assert "1 of its 2 files" in caplog.text
    with pytest.raises(GymError, match=r"It is gated\. Accept the terms first\."):
        run()


def test_files_that_the_loader_cannot_read_are_not_cached(run):
    Path("copy/sets/hard.json").write_text("{}")
    with pytest.raises(GymError, match=r"near row 1: not a row of this benchmark \(KeyError"):
        run(source="copy", allow_unpinned=True)
    with pytest.raises(GymError, match="Cannot download"):
        run(allow_unpinned=True)
