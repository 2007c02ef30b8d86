"""`gym dataset`."""

import json
from pathlib import Path

import pytest

from tests.storages.fixtures import jsonl

ROWS = jsonl({"input": "1+1", "answer": "2"})
TO_THE_HUB = (
    "--input train.jsonl --name sums --split train --revision main +hf_organization=org +hf_collection_name=RL "
    "+hf_collection_slug=abc +resource_config_path=root/environments/pairs/config.yaml +hf_token="
)


def read(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.fixture
def to_the_hub(hub, write):
    write({"train.jsonl": ROWS})
    hub.collections["org/rl-abc"] = []
    return TO_THE_HUB + hub.TOKEN


def test_dataset_collate(run, hub):
    run("--resources-server mcqa --mode example_validation --output-dir out +task_data_validation=error")
    assert read("out/example.jsonl")
    hub.add("org/pairs", {"train.jsonl": ROWS})
    config = Path("root/environments/pairs/config.yaml")
    source = "source: {type: huggingface, repo_id: org/pairs, artifact_fpath: train.jsonl}"
    config.write_text(config.read_text().replace("license: MIT", source))
    config.with_name("train.jsonl").unlink()
    words = "--config environments/pairs/config.yaml --search-dir root --model-type vllm_model --mode train_preparation"
    assert "--download" in run(f"{words} --output-dir out", 1).stderr
    run(f"{words} --output-dir out --download +overwrite_metrics_conflicts=true")
    assert [(row["answer"], row["agent_ref"]["name"]) for row in read("out/train.jsonl")] == [("2", "pairs_agent")]


def test_dataset_render(run):
    run("--input benchmarks/sums/sums.jsonl --prompt-config plain.yaml --search-dir root --output out.jsonl")
    assert read("out.jsonl")[0]["responses_create_params"]["input"] == [{"role": "user", "content": "Solve 1+1"}]


def test_dataset_download(run, hub, gitlab):
    hub.add("org/sums", {"train.jsonl": ROWS, "test.jsonl": ROWS})
    run("--repo-id org/sums --split test --output-dir out --storage hf")
    assert [one.name for one in Path("out").iterdir()] == ["test.jsonl"]
    gitlab.add("sums", "0.0.1", {"a.jsonl": ROWS})
    gitlab.add("sums", "0.0.2", {"a.jsonl": ROWS * 2})
    run("--storage gitlab --name sums --revision 0.0.1 --artifact a.jsonl --output one.jsonl")
    assert Path("one.jsonl").read_text() == ROWS


def test_dataset_upload(run, hub, gitlab, to_the_hub):
    run(to_the_hub)
    (name,) = hub.collections["org/rl-abc"]
    assert hub.repos[name].files["train.jsonl"] == ROWS.encode()
    Path("train.jsonl").write_text(ROWS * 2)
    assert run.json(f"{to_the_hub} --create-pr")["pull_request"]
    assert run.json("--storage gitlab --input train.jsonl --name sums +version=0.0.3")["revision"] == "0.0.3"
    assert gitlab.models == {"sums"}


def test_dataset_migrate(run, hub, gitlab, to_the_hub):
    gitlab.add("sums", "0.0.1", {"train.jsonl": ROWS})
    assert not run.json(f"{to_the_hub} --create-pr")["deleted"] and gitlab.models
    run(to_the_hub, typed="y\n")
    assert not gitlab.models and [one.files["train.jsonl"] for one in hub.repos.values()] == [ROWS.encode()]


def test_dataset_rm(run, gitlab):
    gitlab.add("sums", "0.0.1", {})
    run("--name sums", typed="y\n")
    assert not gitlab.models


def test_dataset_init(run):
    run("set --root sets --image ubuntu:24.04 --parameterized")
    assert Path("sets/set/instruction.template.md").is_file()
    assert Path("sets/set/environment/Dockerfile").read_text().startswith("FROM ubuntu:24.04")


def test_dataset_publish(run, cli):
    cli("dataset init set --parameterized")
    run("--harbor set --output out")
    assert "moon" in Path("out/hello-moon/instruction.md").read_text()


@pytest.mark.full
def test_dataset_validate(run, cli, write):
    cli("dataset init set")
    write({f"set/{name}/task.toml": "= no TOML" for name in ("hello-broken", "hello-moon", "other")})
    words = "set --sandbox bubblewrap --only-tasks hello* --exclude-tasks *moon"
    run(words, 1)
    statuses = {one["task_id"]: one["status"] for one in run.json(f"{words} --skip-unloadable")}
    assert statuses == {"hello": "passed", "hello-broken": "unloadable"}
