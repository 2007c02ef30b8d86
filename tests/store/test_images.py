"""A run keeps each image once, and every reader still gets it."""

import base64
import json
import random
import shutil
from pathlib import Path

import pytest

from gym_core import Environment, GymError, StoredRun, evaluate, group_reward, read_rollouts, read_rows, tool
from gym_core.testing import ScriptedModel, call


def image(number):
    return "data:image/png;base64," + base64.b64encode(random.Random(number).randbytes(30_000)).decode()


def image_in(request):
    return request.input[0]["content"][1]["image_url"]


class Pictures(Environment):
    @tool
    def zoom(self) -> str:
        """Look closer."""
        return image(99)

    def verify(self, task, response):
        given = task.responses_create_params["input"][0]["content"][1]["image_url"]
        return float(given == image(task.number) and response.output[1]["output"] == image(99))


TASKS = [
    {"number": number, "input": [{"role": "user", "content": [{"type": "input_text", "text": "What?"}, part]}]}
    for number in range(3)
    for part in [{"type": "input_image", "image_url": image(number), "detail": "auto"}]
]


@pytest.fixture
def run(write):
    write({"p/gym.yaml": "environments: {pictures: {target: 'pictures:Pictures'}}"})
    write({"p/pictures.py": Path(__file__).read_text()})
    given = {"environment": "pictures", "search_dir": "p", "input": TASKS, "num_repeats": 4, "output": "out"}
    return lambda **more: evaluate(**given | {"model": ScriptedModel(call("zoom"), "A cat.")} | more)


def copies(folder):
    stored = b"".join(file.read_bytes() for file in Path(folder).iterdir() if file.is_file())
    return [stored.count(image(number).encode()) for number in (0, 1, 2, 99)]


def assert_whole(folder, count=12):
    rollouts = list(read_rollouts(folder))
    assert [one.reward for one in rollouts] == [1] * count and copies(folder) == [1] * 4
    for one in rollouts:
        assert image_in(one.request) == one.task.input[0]["content"][1]["image_url"] == image(one.task.number)
        assert one.response.output[1]["output"] == image(99)


@pytest.mark.parametrize("more", [{}, {"workers": 2}])
def test_each_image_is_stored_once_for_the_whole_run(run, more):
    run(**more)
    assert_whole("out")
    assert all(image(row["number"]) in json.dumps(row) for row in StoredRun("out").inputs())
    assert all(image(row["number"]) in json.dumps(row) for row in read_rows("out/rollouts.jsonl"))


def test_a_resume_mends_a_torn_image_and_stores_none_again(run):
    assert run(model=ScriptedModel(call("zoom"), ConnectionError("away")), max_failure_rate=None).failed == 12
    with Path("out/rollouts_images.log").open("ab") as file:
        file.write(b"0" * 32 + b" 0000040000 data:image/p")
    assert run(resume=True).restarts == 0
    assert_whole("out")


def test_the_images_go_with_a_run_that_is_replaced_joined_regraded_or_given_as_input(run, gym):
    run()
    run(shard="0/2")
    assert_whole(next(Path("out/rollouts_previous").iterdir()))
    run(shard="1/2", output="other")
    gym("eval", "aggregate", "out", "other", "--output", "joined")
    assert_whole("joined")
    gym("eval", "reverify", "joined", "--search-dir", "p", "--fail-on-change")
    assert_whole("joined/reverified")
    run(input="joined/rollouts_materialized_inputs.jsonl", num_repeats=1, output="again")
    assert_whole("again")


def test_a_group_reward_sees_the_images(run):
    class Compared(Pictures):
        @group_reward(weight=1)
        def unseen(self, task, rollouts):
            return [float(image_in(one.request) != image(task.number)) for one in rollouts]

    run(environment=Compared)
    assert_whole("out")


def test_without_the_file_of_images_a_run_is_read_with_a_warning_and_is_not_played(run, gym, caplog):
    run()
    shutil.move("out/rollouts_images.log", ".")
    assert len(list(read_rollouts("out"))) == 12
    assert caplog.text.count("refers to an image that out/rollouts_images.log lacks") == 1
    assert "rollouts_images.log lacks" in gym("eval", "reverify", "out", "--search-dir", "p", status=1).stderr
    with pytest.raises(GymError, match=r"rollouts_images\.log lacks"):
        run(input="out/rollouts_materialized_inputs.jsonl", output="again")


@pytest.mark.parametrize(
    "text", ["gym-image:" + "0" * 32, f'"{image(1)}"', f"{image(1)} and more", image(1) + "\n", "data:a/b;base64,AA=="]
)
def test_a_reply_that_looks_like_an_image_or_a_reference_comes_back_as_it_was(text):
    evaluate(environment="exact_match", input=[{"input": "?", "answer": "a"}], model=ScriptedModel(text), output="out")
    assert next(read_rollouts("out")).response.output[0]["content"][0]["text"] == text
