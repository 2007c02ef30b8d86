"""Both tools collate and render the same data. Only the `agent_ref` of our rows may tell the results apart."""

import json
import shutil
from pathlib import Path

import pytest

pytestmark = [pytest.mark.peer, pytest.mark.offline]


def config(datasets, of_agent=()):
    server = {"entrypoint": "app.py", "domain": "other", "datasets": datasets}
    agent = {"entrypoint": "app.py", "resources_server": {"type": "resources_servers", "name": "quiz"}}
    return json.dumps(
        {
            "quiz": {"resources_servers": {"quiz": server}},
            "quiz_agent": {"responses_api_agents": {"simple_agent": agent | {"datasets": list(of_agent)}}},
        }
    )


@pytest.fixture
def both(peer, gym, monkeypatch, tmp_path):
    """`both(words)` runs each tool in a copy of `given/`, and returns what each wrote there."""

    def run(words):
        results = []
        for name, tool in (("theirs", peer.gym), ("ours", gym)):
            monkeypatch.chdir(shutil.copytree(tmp_path / "given", tmp_path / "work"))
            before = set(Path().rglob("*"))
            tool(*words.split())
            results.append({str(path): content(path) for path in set(Path().rglob("*.json*")) - before})
            monkeypatch.chdir(tmp_path)
            Path("work").rename(name)
        return results

    return run


def content(path):
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    rows = map(json.loads, path.read_bytes().splitlines())
    return [{name: value for name, value in row.items() if name != "agent_ref"} for row in rows]


def is_measurable(rows):
    """NeMo Gym counts no row that lacks a request, and crashes on a field that has both texts and numbers."""
    items = [
        (name, item) for row in rows for name, one in row.items() for item in (one if type(one) is list else [one])
    ]
    texts, numbers = ({name for name, item in items if isinstance(item, kind)} for kind in (str, int | float))
    return not texts & numbers and all("responses_create_params" in row for row in rows)


def test_every_shipped_example(peer, both, write):
    files = sorted(path.relative_to(peer.packages) for path in peer.packages.glob("*/*/data/example.jsonl"))
    files = [one for one in files if is_measurable(content(peer.packages / one))]
    datasets = [
        {"name": one.parts[1], "type": "example", "jsonl_fpath": f"data/{n}.jsonl"} for n, one in enumerate(files)
    ]
    write({"given/quiz.yaml": config(datasets), "given/data/.keep": ""})
    for dataset, file in zip(datasets, files, strict=True):
        shutil.copy(peer.packages / file, f"given/{dataset['jsonl_fpath']}")
    theirs, ours = both("dataset collate --config quiz.yaml --mode example_validation --output-dir out")
    assert len(files) > 100 and ours.keys() == theirs.keys()
    assert [name for name in theirs if ours[name] != theirs[name]] == []


def test_repeats_sources_and_a_file_that_is_declared_twice(both, write):
    def row(number):
        params = {"input": [{"role": "user", "content": f"Is {number} é ödd?"}] * number, "temperature": number / 7}
        more = {"level": number, "tags": ["a", str(number % 2)], "is_odd": number % 2 == 1, "nested": {"a": 1}}
        return json.dumps({"responses_create_params": params, "agent_ref": {"name": "old"}, **more}) + "\n"

    hub, gitlab = {"repo_id": "org/quiz"}, {"dataset_name": "quiz", "version": "0.0.1", "artifact_fpath": "b.jsonl"}
    a = {"name": "a", "type": "train", "jsonl_fpath": "data/a.jsonl", "license": "MIT", "num_repeats": 3}
    a |= {"source": {"type": "huggingface", **hub}}
    b = {"name": "b", "type": "train", "jsonl_fpath": "data/b.jsonl", "license": "MIT", "gitlab_identifier": gitlab}
    c = b | {"name": "c", "type": "validation", "jsonl_fpath": "data/c.jsonl", "huggingface_identifier": hub}
    files = {f"given/data/{name}.jsonl": "".join(map(row, range(n, 6))) for n, name in enumerate("abc", 1)}
    write({"given/quiz.yaml": config([a, b, c], [a]), **files})
    theirs, ours = both("dataset collate --config quiz.yaml --mode train_preparation --output-dir out")
    assert ours == theirs and len(ours["out/train.jsonl"]) == 34 and "data/a_prepare.quiz_agent.jsonl" in ours


def test_render(both, write):
    row = {"q": "6 + 7", "n": [1.5, None], "responses_create_params": {"temperature": 0}}
    write({"given/raw.jsonl": json.dumps(row), "given/prompt.yaml": "system: Be brief.\nuser: '{q} {n} \\boxed{{}}'"})
    theirs, ours = both("dataset render -i raw.jsonl --prompt-config prompt.yaml -o out/tasks.jsonl")
    assert ours == theirs and list(ours) == ["out/tasks.jsonl"]
