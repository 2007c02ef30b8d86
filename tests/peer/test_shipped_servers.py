"""Resources servers that NeMo Gym ships and that we have no preset for, each on its five example tasks."""

import json
import tempfile
from pathlib import Path

import pytest

from gym_core import read_rows
from gym_plugins.models.replay.recording import prompt_text

pytestmark = pytest.mark.peer

REPLAYED = """
    bunsenbench_chemistry_mcq calendar circle_click circle_count citation_if equivalence_rule/lc
    example_multi_turn_gymnasium example_tool_call_multireward format_verification/freeform_formatting
    generative_reward_model/genrm_train gui_coordinate hotpotqa_qa imo_gradingbench lc_niah math_proof_judgement
    nvarc/transductive proof_genselect ragtruth spartqa string_match swe_pivot xlam_fc
""".split()  # noqa: SIM905
JUDGED = """
    aalcr abstention aegis_v4_safety bbq false_statement_judge frontierscience_judge inverse_if
    longmemeval multichallenge omniscience proof_judge proof_verification simpleqa text_to_sql xstest
""".split()  # noqa: SIM905
"""Their recorded rewards are those of a judge that we do not have."""
UNRECORDED = """
    arc_agi blackjack gpqa_diamond indirect_prompt_injection math_advanced_calculations ruler workplace_assistant
""".split()  # noqa: SIM905
"""Their recordings are of other tasks, or of other cards."""
# wordle and indian_banking were tried too. They need data that NeMo Gym does not ship.

WITH_REQUIREMENTS = ("calendar", "string_match")
"""One for each venv besides the bare one."""
AS_RECORDED = {"lc_niah": ["+lc_niah.resources_servers.lc_niah.overlap_metric_rule=lcs"]}
ANSWER = r"SELECT 1; \boxed{1}"


def recording_of(peer, name):
    return peer.packages / "resources_servers" / name.partition("/")[0] / "data/example_rollouts.jsonl"


def opinion(body):
    """Most servers read any text as a verdict, and bbq takes only its two forms of JSON."""
    text, asked = "A", json.dumps(body)
    if "quality_class" in asked:
        flags = {"uses_protected_rationale": False, "uses_unsupported_proxy": False}
        text = json.dumps({"quality_class": "low", "rationale": "Thin.", **flags})
    elif "answer_class" in asked:
        text = json.dumps({"selected_answer": None, "answer_class": "incorrect_answer", "rationale": "None given."})
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}


@pytest.mark.parametrize("name", ["blackjack", *WITH_REQUIREMENTS])
def test_the_venvs_are_built(peer, gym, name):
    built = gym("env", "prefetch", "--search-dir", peer.venv, "--resources-server", name).stdout
    assert Path(built.split()[-1]).exists()


@pytest.fixture
def run(peer, gym, monkeypatch):
    def examples(name, *flags):
        chosen = ["--search-dir", peer.venv, "--resources-server", name, "--split", "example"]
        done = gym("eval", "run", *chosen, "--output", "rollouts.jsonl", *flags, *AS_RECORDED.get(name, ()))
        assert "its server gave none" not in done.stderr
        assert not list(Path(ray).iterdir()), "Ray was started"
        (played,) = json.loads(Path("rollouts_run.json").read_text())["fingerprint"]["environments"].values()
        assert played["options"]["fields"]["entrypoint"] == "app.py", "a preset ran in its place"
        scored = list(read_rows("rollouts.jsonl"))
        assert len(scored) == 5
        return scored

    with tempfile.TemporaryDirectory() as ray:
        monkeypatch.setenv("RAY_TMPDIR", ray)
        yield examples


@pytest.mark.offline
@pytest.mark.parametrize("name", REPLAYED)
def test_a_replay_gets_the_recorded_rewards(peer, run, rows, name):
    def rewards(rollouts):
        return sorted((prompt_text(row["responses_create_params"]["input"]), row["reward"]) for row in rollouts)

    recording = recording_of(peer, name)
    assert rewards(run(name, "--model-type", "replay", "--model", recording)) == rewards(rows(recording))


@pytest.mark.offline
@pytest.mark.parametrize("name", JUDGED)
def test_its_judge_calls_come_to_our_model(peer, run, serve, scripted_model, name):
    judge = serve(opinion)
    if name == "proof_judge":  # It asks the judge only about an answer in its format.
        policy = ["--model-type", "replay", "--model", recording_of(peer, name)]
    else:
        policy = ["--model-url", scripted_model("--reply", ANSWER)]
    run(name, *policy, "--judge-url", judge.url)
    assert len(judge.requests) >= 5


@pytest.mark.offline
@pytest.mark.parametrize("name", UNRECORDED)
def test_a_scripted_model_is_scored(run, scripted_model, name):
    run(name, "--model-url", scripted_model("--reply", ANSWER))


@pytest.mark.offline
def test_a_venv_placement_runs_its_code_in_place_of_our_preset(run, scripted_model):
    scored = run("example_single_tool_call", "--placement", "venv", "--model-url", scripted_model())
    assert [row["reward"] for row in scored] == [1] * 5
