"""A checkout of NeMo Gym as the search root. Its source release stands in for one."""

import json
import os
from pathlib import Path

import pytest

from gym_plugins.hosts.nemo_servers.server import NemoGymServer

pytestmark = pytest.mark.peer

CHECKOUT = Path(__file__).resolve().parents[2] / "build/nemo_gym-0.7.0"
FOLDER = CHECKOUT / "resources_servers/calendar"
CHOSEN = ("--search-dir", CHECKOUT, "--resources-server", "calendar")


def test_the_checkout_is_installed_editable(gym):
    python = Path(gym("env", "prefetch", *CHOSEN).stdout.split()[-1])
    (origin,) = python.parents[1].glob("lib/*/site-packages/nemo_gym-*/direct_url.json")
    assert json.loads(origin.read_text()) == {"url": CHECKOUT.as_uri(), "dir_info": {"editable": True}}
    # `gym env test` cannot build its own venv where it runs, below.
    server = NemoGymServer(folder=FOLDER, roots=[CHECKOUT])
    assert server.python(Path(os.environ["GYM_CACHE_DIR"]), also=("pytest", "pytest-asyncio")).exists()


@pytest.mark.offline
def test_a_replay_gets_the_recorded_rewards(gym, rows):
    recording = FOLDER / "data/example_rollouts.jsonl"
    gym("eval", "run", *CHOSEN, "--split", "example", "--model-type", "replay", "--model", recording, "-o", "out.jsonl")
    assert sorted(row["reward"] for row in rows("out.jsonl")) == sorted(row["reward"] for row in rows(recording))


@pytest.mark.offline
def test_a_servers_own_tests_and_schema(gym):
    assert "pytest" in gym("env", "test", *CHOSEN).stdout
    assert json.loads(gym("env", "schema", *CHOSEN).stdout)["required"] == ["exp_cal_state"]
