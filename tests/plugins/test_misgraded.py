"""Replies that were once misgraded, each sent by a real chat server to the built-in environment that it names."""

import json
from collections import defaultdict

import gym_core


def completion(text, finish_reason=None, tool_calls=None):
    message = {"role": "assistant", "content": text, "tool_calls": tool_calls}
    return {"model": "m", "choices": [{"message": message, "finish_reason": finish_reason or "stop"}]}


def test_every_case_gets_its_reward(shared, serve):
    cases = [json.loads(line) for line in (shared / "cases/misgraded.jsonl").read_text(encoding="utf-8").splitlines()]
    by_id, groups = {case["id"]: case for case in cases}, defaultdict(list)
    for case in cases:  # A row that may be refused, or that a judge grades, has a run of its own.
        groups[case["id"] if "also_right" in case or "judge_text" in case else case["environment"]].append(case)

    def reply(body):
        case = by_id.get(body.get("user"), {"model_text": "ready"})
        return completion(case["model_text"], case.get("finish_reason"), case.get("tool_calls"))

    policy, wrong = serve(reply), []
    for name, group in groups.items():
        first = group[0]
        rows = [case["task"] | {"case": case["id"], "responses_create_params": {"user": case["id"]}} for case in group]
        settings = {"environment": first["environment"], "input": rows, "output": f"{name}.jsonl"}
        if "judge_text" in first:
            settings |= {
                "judge_url": serve(lambda body, first=first: completion(first["judge_text"])).url,
                "judge_model": "j",
            }
        try:
            gym_core.evaluate(**settings, model="m", model_url=policy.url, model_options={"max_attempts": 1})
        except gym_core.GymError:
            assert first.get("also_right") == "the row is refused before the run"
            continue
        rewards = {rollout.task.case: rollout.reward for rollout in gym_core.read_rollouts(settings["output"])}
        wrong += [case["id"] for case in group if rewards.get(case["id"]) != case["expected_reward"]]
    assert (len(cases), wrong) == (72, [])
