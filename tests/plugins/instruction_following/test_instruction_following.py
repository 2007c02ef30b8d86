import json
from pathlib import Path

import pytest

import gym_core
from gym_plugins.environments.instruction_following.preset import Preset

NAME = "instruction_following"


def row(*instructions, **fields):
    ids, kwargs = zip(*instructions, strict=True)
    return {"input": "Write something.", "instruction_id_list": list(ids), "kwargs": list(kwargs), **fields}


def test_reported_faults(play, cases):
    for case in cases("ifeval"):
        task = row((case["instruction_id"], case["kwargs"]))
        reward = play(NAME, case["model_text"], task=task).reward
        if case["expected"] == "same_verdict_every_run":
            assert play(NAME, case["model_text"], task=task).reward == reward is not None
        else:
            assert reward == (case["expected"] == "followed"), case["id"]


@pytest.mark.parametrize(
    ("options", "reward"), [({}, 0), ({"mode": "loose"}, 1), ({"partial_credit": True}, 0.5)], ids=str
)
def test_options(play, options, reward):
    task = row(("punctuation:no_comma", None), ("detectable_format:title", {"unused": None}))
    rollout = play(NAME, "Sure, here:\n<<Tides>>", task=task, environment_options=options)
    assert rollout.reward == reward
    assert rollout.verdict.details["followed_strict"] == [False, True]
    assert rollout.verdict.details["followed_loose"] == [True, True]


@pytest.mark.parametrize("text", ["", " \n", "<think>No commas here</think>", "write  SOMETHING."])
def test_silence_and_an_echo_are_no_answer(play, text):
    rollout = play(NAME, text, task=row(("punctuation:no_comma", {})))
    assert (rollout.reward, rollout.verdict.details["extracted_answer"]) == (0, None)


@pytest.mark.parametrize("asked", [{"prompt": "Say hi."}, {"responses_create_params": {"input": "Say hi."}}])
def test_an_echo_is_found_wherever_the_row_has_its_request(play, asked):
    task = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}], **asked}
    assert [play(NAME, text, task=task).reward for text in ("Say hi.", "Hi.")] == [0, 1]


def test_only_the_benchmark_and_the_preset_pay_for_giving_up(play):
    task = row(("punctuation:no_comma", {}), prompt="Write an essay with no commas.")
    assert [play(one, "I don't know.", task=task).reward for one in (NAME, "ifeval", Preset)] == [0, 1, 1]


@pytest.mark.parametrize(("verdict", "reward"), [("[[YES]]", 1), ("[[NO]]", 0)])
def test_a_judge_may_decide_what_the_rules_let_through(play, serve, verdict, reward):
    judge = serve(lambda body: {"choices": [{"message": {"content": verdict}, "finish_reason": "stop"}]})
    settings = {"judge_url": judge.url, "judge_model": "m", "environment_options": {"answer_check": "judge"}}
    assert play(NAME, "Tides turn.", task=row(("punctuation:no_comma", {})), **settings).reward == reward


def test_giving_every_set_answer_pays_only_in_the_preset(play):
    task, text = row(("detectable_format:constrained_response", {})), "My answer is yes. My answer is no."
    assert (play(NAME, text, task=task).reward, play(Preset, text, task=task).reward) == (0, 1)


def test_a_huge_reply_is_scored(play):
    task = row(("length_constraints:number_words", {"relation": "at least", "num_words": 200_000}))
    assert play(NAME, "".join(f"w{n} \ud800" for n in range(200_000)), task=task).reward == 1


def test_a_row_of_ifeval_needs_no_input(play):
    task = {"prompt": "No commas.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}
    assert play(NAME, "Fine.", task=task).request.input[0]["content"] == "No commas."


@pytest.mark.parametrize("environment", [NAME, Preset])
@pytest.mark.parametrize(
    ("task", "message"),
    [
        (row(("punctuation:no_commas", {})), "unknown instruction id .* 'punctuation:no_comma'"),
        (row(("punctuation:no_comma", {"strict": True})), "takes none: strict"),
        (row(("keywords:existence", {})), "keywords: Field required"),
        (row(("keywords:existence", {"keywords": [" "]})), "bad kwargs"),
        (row(("length_constraints:number_words", {"relation": "about", "num_words": 5})), "'at least'"),
        (row(("language:response_language", {"language": "English"})), "one of af, ar"),
        (row(("punctuation:no_comma", {})) | {"kwargs": []}, "one entry for each"),
        ({"input": "Hi", "instruction_id_list": [], "kwargs": []}, "at least 1"),
        (
            row(
                (
                    "length_constraints:nth_paragraph_first_word",
                    {"num_paragraphs": 2, "nth_paragraph": 3, "first_word": "so"},
                )
            ),
            "greater than",
        ),
    ],
)
def test_an_ungradable_row_is_refused(play, environment, task, message):
    with pytest.raises(gym_core.GymError, match=message):
        play(environment, "Hello", task=task)


@pytest.mark.slow
def test_gpt_4_gets_its_published_scores(gym, shared):
    folder = shared / "data/ifeval"
    model = ["--model-type", "replay", "--model", folder / "input_response_data_gpt4_20231107_145030.jsonl.gz"]
    source = ["--benchmark", "ifeval", "--source", folder / "input_data.jsonl"]
    summary = json.loads(gym("eval", "run", *source, *model, "+model_options.match=order", "--json").stdout)
    assert summary["scored"] == 541
    metrics = json.loads(Path(summary["metrics_file"]).read_text())[0]["key_metrics"]
    for way, prompts, instructions in (("strict", 416, 697), ("loose", 429, 712)):
        assert abs(round(metrics[f"mean/prompt_{way}"] * 541) - prompts) <= 3
        assert abs(round(metrics[f"instruction_level/{way}"] * 834) - instructions) <= 3


@pytest.mark.slow
def test_the_labelled_verdicts_are_matched(shared):
    (folder,) = (shared / "data/ifeval_labelled").glob("Qwen*")
    tasks = [
        one | {"instruction_id_list": [name.removeprefix("en:") for name in one["instruction_id_list"]]}
        for one in gym_core.read_rows(folder.parent / "en_input_data.jsonl")
    ]
    recording = str(folder / "eval_results_strict.jsonl.gz")
    summary = gym_core.evaluate(
        environment=NAME, input=tasks, model_type="replay", model=recording, environment_options={"answer_check": None}
    )
    rollouts = sorted(gym_core.read_rollouts(summary.output), key=lambda one: one.task_index)
    for mode in ("strict", "loose"):
        labels = gym_core.read_rows(folder / f"eval_results_{mode}.jsonl.gz")
        theirs = [verdict for one in labels for verdict in one["follow_instruction_list"]]
        ours = [verdict for one in rollouts for verdict in one.verdict.details[f"followed_{mode}"]]
        assert len(ours) == 834
        assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= 0.99 * 834


def test_the_audit_finds_nothing(gym):
    gym("env", "audit", NAME)


@pytest.mark.full
def test_the_audit_finds_nothing_in_the_prompts_of_ifeval(gym, shared):
    tasks = ["--input", shared / "data/ifeval/input_data.jsonl", "--limit", 541]
    report = json.loads(gym("env", "audit", NAME, *tasks, "--json", status=2).stdout)  # It has no right answers.
    assert not report["false_accepts"] and not report["crashes"]


@pytest.mark.full
def test_the_audit_finds_the_prompts_of_ifeval_that_an_off_topic_reply_follows(gym, shared):
    source = ["--source", shared / "data/ifeval/input_data.jsonl", "--limit", 541]
    report = json.loads(gym("env", "audit", "ifeval", *source, "--json", status=1).stdout)
    assert sum(one["name"] == "giving up" for one in report["false_accepts"]) == 65
    assert not report["crashes"]


@pytest.mark.full
def test_the_preset_gives_nemo_gyms_rewards(nemo_gym_wheel):
    path = nemo_gym_wheel / "resources_servers" / NAME / "data/example_rollouts.jsonl"
    recorded = list(gym_core.read_rows(path))
    fields = ("responses_create_params", "instruction_id_list", "kwargs")
    tasks = [{name: one[name] for name in fields} for one in recorded]
    summary = gym_core.evaluate(resources_server=NAME, input=tasks, model_type="replay", model=str(path))
    rollouts = sorted(gym_core.read_rollouts(summary.output), key=lambda one: one.task_index)
    assert [(one.reward, one.verdict.details["follow_instruction_list"]) for one in rollouts] == [
        (one["reward"], one["follow_instruction_list"]) for one in recorded
    ]
