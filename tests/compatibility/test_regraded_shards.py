"""NeMo Gym's tutorial on regrading grades each shard of a run again, and then joins them."""

from pathlib import Path


def test_shards_that_were_graded_again_can_be_joined(gym, model):
    chosen = ["--resources-server", "mcqa", "--model-url", model.url, "--limit", 4]
    for index in (0, 1):
        gym("eval", "run", *chosen, "--shard", f"{index}/2", "-o", f"played_{index}.jsonl")
        gym("eval", "reverify", f"played_{index}.jsonl", "-o", f"again_{index}.jsonl", "--disable-aggregation")
    gym("eval", "aggregate", "--input-glob", "again_?.jsonl", "-o", "joined.jsonl")
    assert len(Path("joined.jsonl").read_text().splitlines()) == 4
