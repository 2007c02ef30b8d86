import json

import pytest

import gym_core


def test_math_500s_own_solutions_pass(gym, shared, tmp_path):
    source = shared / "data/math500/test.jsonl.gz"
    gym(
        *("eval", "run", "--benchmark", "math-500", "--source", source, "--output", "out.jsonl"),
        *("--model-type", "replay", "--model", source, "+model_options.field=solution"),
    )
    assert [rollout.reward for rollout in gym_core.read_rollouts("out.jsonl")] == [1] * 500
    metrics = json.loads((tmp_path / "out_aggregate_metrics.json").read_text())[0]["agent_metrics"]
    assert metrics["Geometry/pass@1/accuracy"] == metrics["level_5/pass@1/accuracy"] == 100


@pytest.mark.parametrize(
    ("benchmark", "answer", "right", "wrong", "repeats"),
    [
        ("aime24", "025", "25", "250", 32),
        ("aime25", 70, "070", "7", 32),
        ("hmmt_feb25", r"\frac{7 \sqrt{11}}{11}", r"\dfrac{7}{\sqrt{11}}", "2.11", 4),
        ("hmmt_feb25", r"2^{20} \cdot 21!", r"21! \times 2^{20}", r"2^{20} \cdot 20!", 4),
        ("hmmt_feb25", r"\frac{1+\sqrt{13}}{2}, \frac{1-\sqrt{13}}{2}", r"\frac{1 \pm \sqrt{13}}{2}", "1", 4),
    ],
)
def test_rows_shaped_like_the_sources(tmp_path, benchmark, answer, right, wrong, repeats):
    parquet = pytest.importorskip("pyarrow.parquet")
    table = pytest.importorskip("pyarrow").table({"problem": ["Find {x}."], "answer": [answer]})
    parquet.write_table(table, tmp_path / "rows.parquet")
    replies = [rf"\boxed{{{one}}}" for one in (right, wrong)] * (repeats // 2)
    (tmp_path / "replies.jsonl").write_text(json.dumps({"problem": "Find {x}.", "response": replies}))
    summary = gym_core.evaluate(
        benchmark=benchmark, source="rows.parquet", allow_unpinned=True, model_type="replay", model="replies.jsonl"
    )
    rewards = {rollout.rollout_index: rollout.reward for rollout in gym_core.read_rollouts(summary.output)}
    assert rewards == dict(enumerate([1, 0] * (repeats // 2)))
