import gzip
import json
import shutil
from pathlib import Path

import pytest
import yaml

import gym_core
from gym_core import GymError
from gym_plugins.benchmarks.bbh import loading

TASKS = ("date_understanding", "multistep_arithmetic_two", "word_sorting")


@pytest.mark.parametrize(
    ("benchmark", "style", "scores", "same_prompts"),
    [("bbh", "cot", [87.2, 47.6, 40.4], 750), ("bbh/direct", "direct", [63.6, 1.2, 50.4], 500)],
)
@pytest.mark.slow
def test_the_published_scores(gym, shared, tmp_path, benchmark, style, scores, same_prompts):
    folder, recorded = shared / "data/bbh", []
    for task in TASKS:
        (path,) = folder.glob(f"code-davinci-002-{style}/{task}_*000.json*")
        data = path.read_bytes()
        recorded += json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)["outputs"]
    (tmp_path / "outputs.json").write_text(json.dumps(recorded))
    gym(
        *("eval", "run", "--benchmark", benchmark, "--source", folder, "--allow-unpinned", "--output", "out.jsonl"),
        *("--model-type", "replay", "--model", "outputs.json", "+model_options.match=order"),
    )
    metrics = json.loads((tmp_path / "out_aggregate_metrics.json").read_text())[0]["agent_metrics"]
    assert [metrics[f"{task}/pass@1/accuracy"] for task in TASKS] == pytest.approx(scores)
    # One example in the authors' direct prompt for dates has another year than it has in the prompt file.
    prompts = {rollout.request.input[0]["content"] for rollout in gym_core.read_rollouts("out.jsonl")}
    assert sum(row["input"] in prompts for row in recorded) == same_prompts


def test_one_task_from_gzipped_files(shared, tmp_path):
    for name in ("bbh/word_sorting.json", "cot-prompts/word_sorting.txt"):
        (tmp_path / name).parent.mkdir()
        with gzip.open(tmp_path / f"{name}.gz", "wb") as packed, (shared / "data/bbh" / name).open("rb") as file:
            shutil.copyfileobj(file, packed)
    tasks = list(loading.direct({str(path.relative_to(tmp_path))[:-3]: path for path in tmp_path.glob("*/*.gz")}))
    assert (len(tasks), tasks[0]["subject"]) == (250, "word_sorting")
    assert "canary GUID" in tasks[0]["canary"]
    assert "canary" not in tasks[0]["input"]


def test_a_task_needs_its_prompt(tmp_path):
    with pytest.raises(GymError, match=r"cot-prompts/snarks\.txt"):
        list(loading.chain_of_thought({"bbh/snarks.json": tmp_path}))


def test_the_audit_finds_nothing(gym, shared):
    gym("env", "audit", "bbh", "--limit", 15, "--source", shared / "data/bbh", "--allow-unpinned")


def test_every_file_is_pinned(shared):
    listed = map(str.split, (shared / "data/bbh/all-files.sha256").read_text().splitlines())
    manifest = yaml.safe_load(Path(loading.__file__).with_name("gym.yaml").read_text())
    files = manifest["benchmarks"]["bbh"]["source"]["files"]
    assert {name: file["sha256"] for name, file in files.items()} == {name: sha256 for sha256, name in listed}
