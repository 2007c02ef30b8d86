"""`gym env audit` with scripted judges, whose faults are known."""

import json
import re
from pathlib import Path

import pytest

FACTS = {"Largest planet?": "Jupiter", "Capital of Peru?": "Lima", "Symbol of gold?": "Au"}
SIMPLEQA = ["simpleqa", "--source", "qa.jsonl", "--allow-unpinned"]
AUDITS = [["judge", "--input", "qa.jsonl"], SIMPLEQA, ["equivalence_llm_judge", "--input", "qa.jsonl"]]


def audit(gym, serve, arguments, passes, status):
    def judge(body):
        prompt = body["messages"][0]["content"]
        reference = re.search(r"(?:Reference answer|Answer A):\n(.*)", prompt)[1]
        reply = re.search(r"<(response-\w+)>\n(.*)\n</\1>", prompt, re.DOTALL)[2]
        labels = ("[[A!=B]]", "[[A=B]]") if "Answer A:" in prompt else ("❌ INCORRECT", "<grade>CORRECT</grade>")
        text = f"{labels[passes(reply, reference)]}\nThe response was:\n{reply}"
        return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}

    metadata = {"topic": "Science", "answer_type": "Other"}
    rows = [{"problem": one, "answer": other, "metadata": metadata} for one, other in FACTS.items()]
    if arguments is not SIMPLEQA:
        rows = [{"input": one, "expected_answer": other} for one, other in FACTS.items()]
    Path("qa.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return gym("env", "audit", *arguments, "--judge-url", serve(judge).url, "--judge-model", "m", status=status).stdout


@pytest.mark.parametrize("arguments", AUDITS, ids=lambda arguments: arguments[0])
def test_a_sound_judge_that_quotes_each_reply_after_its_verdict_is_not_misread(gym, serve, arguments):
    said = audit(gym, serve, arguments, lambda reply, answer: reply.removeprefix("The answer is: ") == answer, 0)
    assert all(f"{kind}: 0" in said for kind in ("false accepts", "false rejects", "crashes"))


def test_a_lenient_judge_is_found(gym, serve):
    assert "a hedge" in audit(gym, serve, SIMPLEQA, lambda reply, answer: answer in reply, 1)
