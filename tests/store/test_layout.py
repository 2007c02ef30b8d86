import json
from pathlib import Path

import pytest

from gym_core import GymError, __version__

ENDINGS = [
    ".jsonl",
    "_batch_status.json",
    "_aggregate_metrics.json",
    "_failures.jsonl",
    "_materialized_inputs.jsonl",
    "_run.json",
]


@pytest.mark.parametrize(
    ("output", "folder", "stem"),
    [
        (None, "results/DoorKey", "rollouts"),
        ("a/b/run.v2.jsonl", "a/b", "run.v2"),
        ("a/b", "a/b", "rollouts"),
        ("a/gpt-4.1", "a/gpt-4.1", "rollouts"),
        ("a/Qwen2.5-7B/", "a/Qwen2.5-7B", "rollouts"),
    ],
)
def test_the_files_lie_beside_the_output(output, folder, stem, run, snapshot):
    assert run(output=output).output == Path(folder, f"{stem}.jsonl")
    health = {"quality_summary.json", "rollout_verdicts.jsonl"}
    own = set() if stem == "rollouts" else {f"{stem}_{name}" for name in health}
    assert snapshot(folder).keys() == {stem + ending for ending in ENDINGS} | health | own


def test_earlier_runs_are_moved_aside_whole(run, snapshot, caplog):
    caplog.set_level("INFO")
    runs = []
    for limit in (1, 2, 3):
        run(limit=limit)
        runs.append(snapshot())
    folders = sorted(Path("out/rollouts_previous").iterdir())
    assert list(map(snapshot, folders)) == runs[:2]
    assert all(str(folder) in caplog.text for folder in folders)
    assert run(limit=2, output=folders[1], resume=True).scored == 2


@pytest.mark.parametrize(
    "bad", [{"input": [{"input": "a"}, {}]}, {"input": []}, {"input": "out/rollouts.jsonl"}, {"temperature": -1}]
)
def test_bad_input_leaves_the_earlier_run_in_place(bad, run, snapshot):
    run()
    before = snapshot(), sorted(Path("out").iterdir())
    with pytest.raises(GymError):
        run(**bad)
    assert (snapshot(), sorted(Path("out").iterdir())) == before


def test_an_output_that_cannot_be_written_is_refused(run, parrot):
    Path("file").touch()
    for output, message in {"r.jsonl.gz": "plain JSON Lines", "file/r.jsonl": "Cannot write file"}.items():
        with pytest.raises(GymError, match=message):
            run(output=output)
    assert not parrot.asked


def test_the_record_says_what_was_run(run):
    summary = run(limit=3, temperature=0.5)
    record = json.loads(Path("out/rollouts_run.json").read_bytes())
    assert (record["format_version"], record["status"], record["versions"]["gym-core"]) == (3, "finished", __version__)
    assert record["started_at"] <= record["ended_at"]
    assert (record["settings"]["limit"], record["fingerprint"]["sampling"]["temperature"]) == (3, 0.5)
    assert record["environments"]["DoorKey"]["requested"] == 3
    assert record["summary"] == summary.to_dict()
