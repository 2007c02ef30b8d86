"""No two splits share rows in silence, however an environment gets its tasks."""

import itertools
import json
from pathlib import Path

import pytest

from gym_core import Collector, Environment, GymError, Model
from tests.storages.fixtures import jsonl


def rows(letters):
    return [{"input": letter, "answer": letter} for letter in letters]


def tasks(**settings):
    with Collector(model=Model(), **settings) as collector:
        return [row["responses_create_params"]["input"][-1]["content"] for row in collector.tasks()]


@pytest.fixture(params=["manifest", "generator", "config"])
def letters(request, write):
    """`letters(train="abc", ...)` makes an environment with those splits, and returns a function that reads one."""

    def make(**splits):
        class Generated(Environment):
            def tasks(self, split):
                return rows(splits[split])

            def verify(self, task, response):
                return 1

        files = {split: f"{split}.jsonl" for split in splits}
        datasets = [{"name": split, "type": split, "jsonl_fpath": file} for split, file in files.items()]
        config = {"quiz": {"resources_servers": {"exact_match": {"entrypoint": "app.py", "datasets": datasets}}}}
        manifest = {"environments": {"letters": {"environment": "exact_match", "data": files}}}
        write({file: jsonl(*rows(splits[split])) for split, file in files.items()})
        write({"gym.yaml": json.dumps(manifest), "quiz.json": json.dumps(config)})
        ways = {"manifest": {"environment": "letters"}, "generator": {"environment": Generated}}
        return lambda split: "".join(tasks(split=split, **ways.get(request.param, {"config": "quiz.json"})))

    return make


def test_distinct_splits_are_whole(letters, caplog):
    read = letters(train="abc", validation="de", benchmark="f", example="ad")
    assert [read(split) for split in ("train", "validation", None, "benchmark", "example")] == [
        "abc",
        "de",
        "de",
        "f",
        "ad",
    ]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_train_loses_the_rows_that_are_held_out(letters, caplog):
    read = letters(train="abcd", validation="ab", benchmark="dx")
    assert (read("train"), read("validation"), read("benchmark")) == ("c", "ab", "dx")
    assert "is in both 'train' and 'validation'. Such rows are left out of 'train'." in caplog.text


def test_a_split_that_is_all_of_train_is_refused(letters, caplog):
    read = letters(train="abc", validation="abc")
    assert read(None) == read("train") == "abc"
    assert "holds no rows out for 'validation'" in caplog.text
    with pytest.raises(GymError, match="has no rows held out for 'validation'"):
        read("validation")


def test_the_same_rows_in_another_order_leave_nothing_to_train_on(letters):
    with pytest.raises(GymError, match="3 consecutive rows are also held out"):
        letters(train="abc", validation="cab")("train")


def test_held_out_splits_that_share_rows_say_so(letters, caplog):
    assert letters(validation="ab", benchmark="bc")("benchmark") == "bc"
    assert "1 is in both 'benchmark' and 'validation'" in caplog.text


@pytest.mark.parametrize("split", ["validation", "test", "benchmark"])
def test_one_task_file_has_no_held_out_split(split):
    assert tasks(environment="exact_match") == tasks(environment="exact_match", split="train")
    with pytest.raises(GymError, match=f"no rows held out for '{split}'.*leave out --split"):
        tasks(environment="exact_match", split=split)


def test_an_endless_generator_is_compared_by_its_start():
    class Endless(Environment):
        def tasks(self, split):
            return ({"input": str(number)} for number in itertools.count(0, 1 if split == "train" else 2))

        def verify(self, task, response):
            return 1

    assert tasks(environment=Endless, split="train", limit=3) == ["1", "3", "5"]


@pytest.mark.parametrize("given", ["tasks.jsonl", rows("a")])
def test_an_input_has_no_splits(given):
    Path("tasks.jsonl").write_text(jsonl(*rows("a")))
    with pytest.raises(GymError, match="The input has no splits"):
        tasks(environment="exact_match", input=given, split="validation")


@pytest.mark.parametrize("name", ["calculator", "wordle", "blackjack", "helpdesk"])
def test_the_generated_splits_of_built_in_environments_share_no_rows(name, caplog):
    for split in ("train", "validation", "test"):
        assert len(tasks(environment=name, split=split)) >= 100
    assert not caplog.text


@pytest.mark.parametrize("kind", ["tools", "single-turn", "multi-turn"])
def test_a_scaffold_has_rows_to_train_on_and_others_to_validate_on(kind, cli, caplog):
    name = f"split_{kind.replace('-', '_')}"
    cli(f"env init {name} --kind {kind}")
    train, validation = (tasks(environment=name, split=split) for split in ("train", "validation"))
    assert len({*train, *validation}) == 10
    assert validation == tasks(environment=name)
