"""A checkout of NeMo Gym as the search root. Its source release stands in for one."""

import json
from pathlib import Path

import pytest

from gym_core.registry.catalog import open_catalog

pytestmark = pytest.mark.peer

CHECKOUT = Path(__file__).resolve().parents[2] / "build/nemo_gym-0.7.0"
FOLDER = CHECKOUT / "resources_servers/calendar"
CHOSEN = ("--search-dir", CHECKOUT, "--resources-server", "calendar")


def test_the_checkout_is_installed_editable(gym):
    python = Path(gym("env", "prefetch", *CHOSEN).stdout.split()[-1])
    (origin,) = python.parents[1].glob("lib/*/site-packages/nemo_gym-*/direct_url.json")
    assert json.loads(origin.read_text()) == {"url": CHECKOUT.as_uri(), "dir_info": {"editable": True}}


@pytest.mark.offline
def test_a_replay_gets_the_recorded_rewards(gym, rows):
    recording = FOLDER / "data/example_rollouts.jsonl"
    gym("eval", "run", *CHOSEN, "--split", "example", "--model-type", "replay", "--model", recording, "-o", "out.jsonl")
    assert sorted(row["reward"] for row in rows("out.jsonl")) == sorted(row["reward"] for row in rows(recording))


@pytest.mark.offline
def test_a_servers_own_tests_and_schema(gym):
    """The prefetch above has built the venv of the tests too."""
    assert "pytest      ok" in gym("env", "test", *CHOSEN).stdout
    assert json.loads(gym("env", "schema", *CHOSEN).stdout)["required"] == ["exp_cal_state"]


@pytest.mark.offline
@pytest.mark.parametrize("name", ["abstention", "equivalence_rule"])
def test_a_servers_tests_need_no_judge_and_no_config_of_its_name(gym, name):
    assert "pytest      ok" in gym("env", "test", "--search-dir", CHECKOUT, "--resources-server", name).stdout


@pytest.mark.parametrize("release", ["0.5.1", "0.7.0"])
def test_an_untouched_server_with_a_preset_passes_that_presets_cases(gym, release):
    checkout = CHECKOUT.with_name(f"nemo_gym-{release}")
    presets = [one.name for one in open_catalog({}).entries if one.kind == "resources_servers" and not one.flavor_of]
    assert len(presets) >= 11
    for name in [*presets, "equivalence_llm_judge/lc_judge", "structured_outputs/structured_outputs_json"]:
        assert "cases       ok" in gym("env", "test", "--resources-server", name, cwd=checkout).stdout


def test_a_benchmark_that_copies_the_policy_needs_no_model_type(gym):
    flags = ["--benchmark", "browsecomp", "--model-url", "http://127.0.0.1:9/v1"]
    swapped = ["--agent-type", "simple_agent", "--allow-unsupported-pairing"]
    assert "is valid" in gym("env", "validate", *flags, *swapped, cwd=CHECKOUT.with_name("nemo_gym-0.5.1")).stdout
