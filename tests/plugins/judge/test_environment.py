import json
import random
from pathlib import Path

import pytest

from gym_core import ContextOverflow, GymError, Model, ModelError, Response, Usage, evaluate
from gym_core.testing import ScriptedModel

RUBRIC = {"input": "Hi", "rubric": [{"criterion": "Greets", "weight": 3}, "Asks", {"criterion": "Rude", "weight": -2}]}


def judged(play, reply, *verdicts, **settings):
    judge = ScriptedModel(*verdicts)
    return play("judge", reply, models={"judge": judge}, **settings), judge.requests


def cut_off(tokens):
    return Response.of("The", incomplete="max_output_tokens", usage=Usage(output_tokens=tokens))


def completion(text):
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}


def test_the_judge_sees_the_task_and_the_answer_but_no_reasoning(play):
    options = {"judge_params": {"temperature": 0}}
    rollout, (request,) = judged(play, "<think>secret</think>N2 {x}", "Same. [[CORRECT]]", environment_options=options)
    prompt = request.input[0]["content"]
    assert all(part in prompt for part in ("atmosphere?", "Nitrogen", "\nN2 {x}\n")) and "secret" not in prompt
    assert (rollout.reward, request.temperature) == (1, 0)
    assert rollout.verdict.details["judgements"] == [{"verdict": "CORRECT", "explanation": "Same. [[CORRECT]]"}]


@pytest.mark.parametrize(
    "verdicts", [["", "", "", ""], [ModelError("down", status=500)], [ContextOverflow("long")] * 2]
)
def test_a_judge_that_cannot_grade_is_a_failure(play, verdicts):
    rollout, requests = judged(play, "N2", *verdicts)
    assert (rollout.reward, rollout.failure.type, len(requests)) == (None, "JudgeFailed", len(verdicts))


def test_a_verdict_in_a_reply_that_was_cut_short_is_asked_for_again(play):
    cut = Response.of("[[CORRECT]] at first sight, but", incomplete="max_output_tokens")
    rollout, requests = judged(play, "Argon", cut, "INCORRECT")
    assert rollout.reward == 0
    assert "Do not explain" in requests[1].input[0]["content"]


@pytest.mark.parametrize(
    "overflow",
    [
        [ContextOverflow("too long")],
        [ModelError("too large", status=413)],
        [cut_off(30), cut_off(4)],
        [cut_off(4), ContextOverflow("too long")],
    ],
)
def test_an_answer_that_overflows_the_judge_is_wrong(play, overflow):
    rollout, requests = judged(play, "word " * 5000, *overflow, "[[CORRECT]]")
    assert (rollout.reward, rollout.verdict.details["answer_too_long"]) == (0, True)
    assert "word word" not in requests[-1].input[0]["content"]


@pytest.mark.parametrize(
    ("reply", "answered"), [(" \n", False), ("<think>N2</think>", False), ("x" * 50_001, True)], ids=range(3)
)
def test_empty_and_overlong_answers_are_not_judged(play, reply, answered):
    rollout, requests = judged(play, reply, "[[CORRECT]]")
    assert (rollout.reward, requests, rollout.verdict.details["incorrect"]) == (0, [], answered)


PROOFREAD = [{"role": "system", "content": "Mend any mistake."}, {"role": "user", "content": "It is here."}]


@pytest.mark.parametrize(
    ("task", "reward"),
    [
        ({"input": "It is here.", "answer": "Where?"}, 0),
        ({"input": "It is here.", "rubric": ["Is kind"]}, 0),
        ({"input": PROOFREAD, "answer": "It's here."}, 0),
        ({"input": PROOFREAD, "answer": "It is here."}, 1),
        ({"input": PROOFREAD, "rubric": ["Has no mistake"]}, 1),
    ],
)
def test_an_echo_of_the_prompt_is_judged_only_where_it_could_be_right(play, task, reward):
    rollout, requests = judged(play, "It is\nhere.", "[[CORRECT]] [[YES]]", task=task)
    assert (rollout.reward, len(requests)) == (reward, reward)
    assert rollout.verdict.details["answer_too_long"] is False


@pytest.mark.parametrize(
    ("verdicts", "reward"), [("YES YES NO", 1), ("YES NO NO", 0.75), ("YES YES YES", 0.5), ("NO YES YES", 0)]
)
def test_a_rubric_is_weighted(play, verdicts, reward):
    assert judged(play, "Hello", *verdicts.split(), task=RUBRIC)[0].reward == reward


def test_overflowing_a_penalty_does_not_avoid_it(play):
    assert judged(play, "Hello", "YES", "YES", ContextOverflow("long"), "NO", task=RUBRIC)[0].reward == 0


@pytest.mark.parametrize(
    "fields", [{}, {"answer": " "}, {"rubric": []}, {"rubric": [{"criterion": "Rude", "weight": -1}]}, {"rubric": [""]}]
)
def test_an_ungradable_row_is_refused(play, fields):
    with pytest.raises(GymError, match=r"answer|rubric"):
        judged(play, "Hello", task={"input": "Hi", **fields})


def test_simpleqa_reports_its_metrics(gym, serve):
    metadata = "\"{'topic': 'Art', 'answer_type': 'Date', 'urls': ['https://example.org']}\""
    replies = {"1901": "CORRECT", "1902": "CORRECT", "1999": "INCORRECT", "No idea": "NOT_ATTEMPTED"}
    Path("qa.csv").write_text("metadata,problem,answer\n" + "".join(f"{metadata},When {n}?,190{n}\n" for n in "1234"))
    rows = [{"question": f"When {n}?", "response": reply} for n, reply in enumerate(replies, 1)]
    Path("said.jsonl").write_text("\n".join(map(json.dumps, rows)))
    judge = serve(lambda body: completion(replies[body["messages"][0]["content"].split("\n</")[0].rpartition("\n")[2]]))
    source = ["--benchmark", "simpleqa", "--source", "qa.csv", "--allow-unpinned", "--output", "out.jsonl"]
    models = ["--model-type", "replay", "--model", "said.jsonl", "--judge-url", judge.url, "--judge-model", "m"]
    gym("eval", "run", *source, *models)
    metrics = json.loads(Path("out_aggregate_metrics.json").read_text())[0]["agent_metrics"]
    names = ("correct", "incorrect", "not_attempted", "correct_given_attempted")
    assert [metrics[f"mean/{name}"] for name in names] == pytest.approx([0.5, 0.25, 0.25, 2 / 3])
    assert metrics["Art/pass@1/accuracy"] == 50


def test_replies_that_cannot_be_judged_stay_in_the_mean(serve):
    def policy(body):
        return completion(body["messages"][-1]["content"].removeprefix("Say "))

    def judge(body):
        shown = body["messages"][0]["content"].split("\n</")[0].rpartition("\n")[2]
        if shown in ("rude", "long"):
            return 400, {"error": {"message": {"rude": "The content filter was triggered.", "long": "Too big."}[shown]}}
        if shown == "filtered":
            return {"choices": [{"message": {"role": "assistant", "content": ""}, "finish_reason": "content_filter"}]}
        return completion("I cannot evaluate this." if shown == "zzqx" else "[[CORRECT]]")

    rows = [
        {"input": f"Say {word}", "answer": "Danube"} for word in ["Danube"] * 4 + ["rude", "long", "filtered", "zzqx"]
    ]
    urls = {"model_url": serve(policy).url, "judge_url": serve(judge).url, "judge_model": "m"}
    summary = evaluate(environment="judge", input=rows, output="out.jsonl", **urls)
    metrics = json.loads(Path("out_aggregate_metrics.json").read_text())[0]["agent_metrics"]
    assert (summary.failed, summary.mean_reward) == (0, 0.5)
    assert (metrics["mean/answer_unjudgeable"], metrics["mean/answer_too_long"]) == (0.5, 0)


class Flaky(Model):
    """Misses a share of its verdicts. The same prompt always gets the same reply, as from a greedy judge."""

    def __init__(self, miss, share):
        super().__init__()
        self.miss, self.share = miss, share

    async def respond(self, request):
        if random.Random(request.input[0]["content"]).random() >= self.share:
            return Response.of("[[CORRECT]]")
        if isinstance(self.miss, Exception):
            raise self.miss
        return self.miss


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("miss", [Response.of("Hm."), ModelError("no", status=400), cut_off(99)], ids=range(3))
def test_a_judge_that_misses_at_random_never_gives_a_zero(miss, share):
    rows = [{"input": f"Question {number}?", "answer": "Danube"} for number in range(100)]
    models = {"model": ScriptedModel("The Danube"), "models": {"judge": Flaky(miss, share)}}
    summary = evaluate(environment="judge", input=rows, max_failure_rate=None, **models)
    assert summary.mean_reward == 1


@pytest.mark.parametrize("miss", [cut_off(99), cut_off(4096), ModelError("slow down", status=429)], ids=range(3))
def test_a_judge_that_lacks_tokens_or_quota_for_one_reply_is_a_failure(play, miss):
    class Short(Model):
        async def respond(self, request):
            return await Flaky(miss, float("at length" in request.input[0]["content"])).respond(request)

    assert play("judge", "Nitrogen, at length", models={"judge": Short()}).failure.type == "JudgeFailed"
