"""Runs and collations whose tasks are in a storage."""

import json
import os
from pathlib import Path

import pytest

from gym_core import GymError, evaluate, read_rows
from tests.storages.fixtures import configure, jsonl, parquet

CONFIG = """
    quiz:
      resources_servers:
        exact_match:
          entrypoint: app.py
          datasets:
          - {name: own, type: train, jsonl_fpath: data/train.jsonl, %s}
    """
HUB, GITLAB = "repo_id: org/quiz", "dataset_name: quiz, version: 0.0.1, artifact_fpath: all.jsonl"
BOTH = f"huggingface_identifier: {{{HUB}}}, gitlab_identifier: {{{GITLAB}}}"
COLLATE = "dataset collate --config quiz.yaml --mode train_preparation --output-dir out"


def task(answer):
    return {"input": "Which?", "answer": answer}


@pytest.fixture
def answers(saying):
    """Runs `exact_match`, and returns the answers of its tasks."""
    url, count = saying("yes")[1], iter(range(99))

    def run(**settings):
        output = f"results/{next(count)}.jsonl"
        evaluate(**{"environment": "exact_match", "model_url": url, "output": output, **settings})
        return [row["answer"] for row in read_rows(output)]

    return run


def test_a_run_maps_the_columns_of_a_private_dataset_and_stores_no_token(hub, gym_process, saying):
    rows = [{"question": "Is it?", "gold": {"text": [word]}} for word in ("yes", "no", "yes", "yes")]
    hub.add("org/quiz", {"data/test-00000-of-00001.parquet": parquet(*rows), "train.csv": "a\n1\n"}, private=True)
    words = f"--input hf://org/quiz --columns input=question,answer=gold.text.0 +hf_token={hub.TOKEN} -v"
    done = gym_process("eval", "run", "--environment", "exact_match", *words.split(), *saying("yes"))
    assert sorted(row["reward"] for row in read_rows("results/exact_match/rollouts.jsonl")) == [0, 1, 1, 1]
    assert json.loads(Path("results/exact_match/rollouts_run.json").read_text())["settings"]["input"] == "hf://org/quiz"
    written = [path for top in (".", os.environ["GYM_CACHE_DIR"]) for path in Path(top).rglob("*") if path.is_file()]
    assert hub.TOKEN not in done.stdout + done.stderr + "".join(path.read_text() for path in written)


def test_the_split_is_chosen_and_a_row_s_fault_names_the_address(hub, answers):
    hub.add(
        "org/quiz",
        {
            "train.jsonl": jsonl({"q": "?", "answer": "q"}),
            "val.jsonl": jsonl(task("v")),
            "test.jsonl": jsonl(task("t")),
        },
    )
    assert answers(input="hf://org/quiz") == ["v"] and answers(input="hf://org/quiz", split="test") == ["t"]
    with pytest.raises(GymError, match=r"^hf://org/quiz, line 1: .* --columns input="):
        answers(input="hf://org/quiz", split="train")
    with pytest.raises(GymError, match=r"Cannot read tasks from hg://org/quiz\. Give a file, or an address"):
        answers(input="hg://org/quiz")


def test_the_cached_copy_serves_until_the_data_changes_and_when_the_service_is_down(hub, answers, waits, caplog):
    hub.add("org/quiz", {"train.jsonl": jsonl(task("a"))})
    assert answers(input="hf://org/quiz") == answers(input="hf://org/quiz") == ["a"]
    assert len(hub.requests("GET .*/resolve/")) == 1
    hub.add("org/quiz", {"train.jsonl": jsonl(task("b"))})
    assert answers(input="hf://org/quiz") == ["b"]
    hub.fail("/tree/", (503, {"error": "Down"}), 12)
    assert answers(input="hf://org/quiz") == ["b"] and "Using the cached copy" in caplog.text
    with pytest.raises(GymError, match="answered 503"):
        answers(input="hf://org/quiz/train.jsonl")
    hub.repos.clear()
    with pytest.raises(GymError, match="no such dataset"):
        answers(input="hf://org/quiz")


def test_a_run_is_not_resumed_on_changed_data(gitlab, answers):
    gitlab.add("quiz", "0.0.1", {"all.csv": "input,answer\nWhich?,a\n"})
    assert answers(input="gitlab://quiz/all.csv") == ["a"]
    gitlab.add("quiz", "0.0.2", {"all.csv": "input,answer\nWhich?,b\n"})
    with pytest.raises(GymError, match="tasks"):
        answers(input="gitlab://quiz/all.csv", output="results/0.jsonl", resume=True)


def test_validate_and_render_take_an_address(hub, cli, write):
    hub.add("org/quiz", {"train.jsonl": jsonl({"q": "Why?"}), "test.jsonl": jsonl(task("t"))})
    write({"prompt.yaml": "user: '{q}'"})
    cli("dataset render -i hf://org/quiz --split train --prompt-config prompt.yaml -o out.jsonl")
    assert next(read_rows("out.jsonl"))["responses_create_params"]["input"][0]["content"] == "Why?"
    said = cli("dataset validate hf://org/quiz --against hf://org/quiz/test.jsonl", 1).stdout
    assert said.startswith("hf://org/quiz is not valid") and "1 row(s) are in hf://org/quiz/test.jsonl" in said


@pytest.mark.parametrize(
    ("source", "more", "answer"),
    [
        (f"source: {{type: huggingface, {HUB}}}", "", "split"),
        (f"source: {{type: huggingface, {HUB}, artifact_fpath: other.parquet}}", "", "file"),
        (f"source: {{type: gitlab, {GITLAB}}}", "+data_source=huggingface", "gitlab"),
        (f"gitlab_identifier: {{{GITLAB}}}", "", "gitlab"),
        (BOTH, "", "split"),
        (BOTH, "+data_source=gitlab", "gitlab"),
    ],
)
def test_collate_downloads_a_missing_file_when_asked(hub, gitlab, cli, write, source, more, answer):
    hub.add("org/quiz", {"train.jsonl": jsonl(task("split")), "other.parquet": parquet(task("file"))})
    gitlab.add("quiz", "0.0.1", {"all.jsonl": jsonl(task("gitlab"))})
    gitlab.add("quiz", "0.0.2", {"all.jsonl": jsonl(task("newer"))})
    write({"quiz.yaml": CONFIG % source})
    assert "Give --download" in cli(COLLATE, 1).stderr and not hub.asked + gitlab.asked
    cli(f"{COLLATE} --download {more}")
    assert list(read_rows("data/train.jsonl")) == [task(answer)]
    assert [row["answer"] for row in read_rows("out/train.jsonl")] == [answer]


def test_a_run_downloads_a_missing_file_once(hub, answers, write):
    hub.add("org/quiz", {"train.jsonl": jsonl(task("a"))}, private=True)
    write({"quiz.yaml": CONFIG % BOTH})
    settings = {"environment": [], "config": "quiz.yaml", "split": "train"}
    with pytest.raises(GymError, match=r"'own' has no file data/train.jsonl. Cannot list hf://org/quiz: .* hf_token"):
        answers(**settings)
    assert not Path("data").exists()
    configure(hf_token=hub.TOKEN)
    assert answers(**settings) == ["a"]
    hub.asked.clear()
    assert answers(**settings) == ["a"] and not hub.asked
