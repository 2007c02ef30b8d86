"""Every benchmark and environment config that NeMo Gym ships: as its parser reads it, and as far as we can run it."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from gym_core import GymError
from gym_core.config.compose import compose, to_settings
from gym_core.config.settings import is_block
from gym_core.config.trees import walk
from gym_core.nemo import layout
from gym_core.plan.components import Components
from gym_core.plan.spec import make_spec
from gym_core.roots import Roots

pytestmark = [pytest.mark.peer, pytest.mark.offline, pytest.mark.timeout(1800)]

URL = "http://127.0.0.1:9/v1"  # Nothing is started, so nothing is sent there.
VARIABLES = {
    f"{role}_{key}": URL if key == "base_url" else "dummy"
    for role in ("policy", "anthropic")
    for key in ("base_url", "api_key", "model_name")
}
A_MODEL = {"entrypoint": "app.py", "openai_base_url": URL, "openai_api_key": "dummy", "openai_model": "dummy"}
LEFT_TO_THE_USER = {
    "environments/abstention/config.yaml": "genrm_model",
    "benchmarks/nemotron_3.5_super/benchmark_configs/hle_no_tools.yaml": "hle_benchmark_equivalence_judge_model",
}
WITH_THEIR_OWN_POLICY = ("benchmarks/osworld/config.yaml", "benchmarks/ruler/config_pretrain.yaml")
SIMPLE_AGENT = "responses_api_agents/simple_agent/configs/simple_agent.yaml"
REASONS = {
    "no model_server": r"names no model_server",
    "environment server": r"runs only in NeMo Gym",
    "raw completions": r"cannot use use_completions_api",
    "driver": r"rollout_collection_driver",
    "no resources server": r"has no resources_server",
    "pairing": r"its allowed_agents are",
}


@pytest.fixture
def shipped(peer, monkeypatch):
    """For each config, what a user would give with it."""
    for name in ("OPENSANDBOX_API_KEY", "OPENCODE_SANDBOX_IMAGE", "PI_SANDBOX_IMAGE"):
        monkeypatch.setenv(name, "dummy")
    entries = [one for one in layout.entries([peer.packages]) if one.kind in ("benchmarks", "environments")]
    assert Counter(one.kind for one in entries) == {"benchmarks": 184, "environments": 48}
    given = {}
    for path in (str(Path(one.get("config")).relative_to(peer.packages)) for one in entries):
        policy = [] if path in WITH_THEIR_OWN_POLICY else ["responses_api_models/vllm_model/configs/vllm_model.yaml"]
        given[path] = VARIABLES | {"config_paths": [*policy, path]}
        if path in LEFT_TO_THE_USER:
            given[path][LEFT_TO_THE_USER[path]] = {"responses_api_models": {"openai_model": A_MODEL}}
    return given


def composed(peer, given, **settings):
    return compose([], [], settings, Roots([peer.packages]), initial=given)


def swapped(given):
    return given | {"config_paths": [*given["config_paths"], SIMPLE_AGENT]}


def differences(peer, given):
    """The fields that the two parsers read differently, and the configs that NeMo Gym refuses."""
    script = Path(__file__).with_name("parse_with_peer.py")
    subprocess.run([peer.python, script, "parsed.json"], input=json.dumps(given).encode(), check=True)
    different, refused = set(), {}
    for path, blocks in json.loads(Path("parsed.json").read_text()).items():
        if isinstance(blocks, str):
            refused[path] = blocks
            continue
        ours = leaves({name: one for name, one in composed(peer, given[path]).values.items() if is_block(one)})
        theirs = leaves(blocks)
        different |= {field for field in ours | theirs if ours.get(field, ...) != theirs.get(field, ...)}
    # It fills in the addresses at once, and we when we listen.
    return {field.split(".", 1)[1] for field in different if not field.endswith((".host", ".port"))}, refused


def leaves(tree):
    return {path: value for path, value in walk(tree) if not (value and isinstance(value, dict | list))}


def outcome(peer, given):
    """Where its environment would run, with a judge given by flag, or else why it cannot."""
    try:
        config = composed(peer, given, judge_url=URL)
        components = Components(make_spec(to_settings(config), Roots([peer.packages]), config.values, list))
        assert components.policy.model
        components.build_services(without=["sandbox"])
    except GymError as error:
        return next((reason for reason, words in REASONS.items() if re.search(words, str(error))), str(error))
    is_its_agent = any(one.is_hosted_agent for one in components.selections)
    return "hosted agent" if is_its_agent else max(one.placement for one in components.selections)


def test_both_parsers_give_the_same_server_blocks(peer, shipped):
    different, refused = differences(peer, shipped)
    assert not refused
    assert different == {
        "resources_servers.finance_sec_search.cache_dir",  # NeMo Gym's default, ./cache, is not ours.
        "responses_api_agents.pinchbench.model_api_key",  # An optional variable there, and the policy's key here.
    }


def test_how_many_can_run_and_how_many_with_the_plain_agent(peer, shipped):
    outcomes = {path: outcome(peer, given) for path, given in shipped.items()}
    with_its_agent = ("hosted agent", "no model_server")
    others = {path: swapped(shipped[path]) for path, reason in outcomes.items() if reason in with_its_agent}
    again = {path: outcome(peer, given) for path, given in others.items()}
    assert Counter(outcomes.values()) == {
        "inline": 47,
        "hosted": 87,
        "hosted agent": 85,
        "no model_server": 10,
        "environment server": 1,
        "raw completions": 1,
        "driver": 1,
    }
    assert Counter(again.values()) == {"inline": 32, "hosted": 25, "pairing": 29, "no resources server": 9}
    different, refused = differences(peer, others)
    assert not different
    assert refused.keys() == {path for path, where in again.items() if where not in ("inline", "hosted")}


def test_they_are_listed_and_found(peer, gym):
    def names(*arguments):
        listed = json.loads(gym(*arguments, "--search-dir", peer.venv, "--json").stdout)
        return {one["name"] for one in listed}

    entries = list(layout.entries([peer.packages]))
    for kind in ("benchmarks", "environments"):
        assert {one.name for one in entries if one.kind == kind} <= names("list", kind)
    servers = names("list", "resources-servers")
    assert {"blackjack", "nvarc/transductive"} <= servers
    assert "bbq/verifier_prompt_templates" not in servers
    assert "blackjack" in names("search", "blackjack")
    agents = names("list", "agents")
    assert {"finance_agent", "langgraph_agent/rewoo_agent"} <= agents and "simple_agent" not in agents
    assert "proof_refinement_agent" in names("search", "agents", "proof")
    assert "hotpotqa_closedbook" in names("search", "benchmarks", "hotpotqa")
