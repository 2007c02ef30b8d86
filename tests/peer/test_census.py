"""`gym env validate` on every config in NeMo Gym 0.7.0 that declares a server, and on NeMo RL's examples."""

import operator
import os
import re
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

from gym_core import GymError
from gym_core.authoring.validate import Findings, validate_run
from gym_core.config.compose import gather
from gym_core.nemo.servers import Servers
from gym_core.nemo.validate import check_server_types

pytestmark = [pytest.mark.peer, pytest.mark.offline, pytest.mark.timeout(1800)]

CHECKOUT = Path(__file__).resolve().parents[2] / "build/nemo_gym-0.7.0"
URL = "http://127.0.0.1:9/v1"  # Nothing is started, so nothing is sent there.
GIVEN = [f"++policy_base_url={URL}", "++policy_api_key=dummy", "++policy_model_name=dummy", f"++judge_url={URL}"]
A_SERVER = re.compile(r"^config_paths:|^  (resources_servers|responses_api_agents):", re.MULTILINE)
WANTED = re.compile(r"Give \+([\w.-]+)=VALUE|still \?\?\?: (.*?)\. Give")
INCOMPLETE = {
    "an agent without its environment": r"resources_server\.name|has no resources_server",
    "an environment without its agent": r"does not support the agent 'simple'|terminal_bench_4/.*has no 'input'",
    "refers to another config's server": r"but no such instance is under|Interpolation key 'sandbox' not found",
    "names a file that the release lacks": r"The config file \S+ does not exist|no search root has",
    "has only models or overrides": r"Name what to run",
}
NO_TASKS = r"The dataset '\S+' has no file|'\S+' has no tasks of its own"
REFUSALS = {
    "valid, refused: no model_server": "names no model_server",
    "valid, refused: use_completions_api": "use_completions_api",
    "valid, refused: rollout_collection_driver": "rollout_collection_driver",
    "valid, refused: its own environment server": "runs only in NeMo Gym",
}


@pytest.fixture
def outcome(monkeypatch):
    """Validates a config, with a made-up value for each variable that an error asks its user for."""

    def validate(config):
        keywords = {"search_dir": CHECKOUT, "config": config, "overrides": list(GIVEN)}
        validate.keywords = keywords
        while True:
            try:
                findings = validate_run(keywords)
            except GymError as refusal:
                findings = Findings(errors=[str(refusal)])
            error = "\n".join(findings.errors)
            if reason := next((name for name, words in INCOMPLETE.items() if re.search(words, error)), None):
                return reason
            if variable := re.search(r"Environment variable '(\w+)' not found", error):
                monkeypatch.setenv(variable[1], "dummy")
            elif wanted := WANTED.search(error):
                keys = [key for key in (wanted[1] or wanted[2]).split(", ") if " " not in key]
                keywords["overrides"] += [f"++{key}={made_up(key)}" for key in keys]
            elif not all(re.match(NO_TASKS, one) for one in findings.errors):
                return error
            else:
                _, found = check_server_types(keywords, ())
                if wrong := [one.message for one in found if one.is_error]:
                    return wrong[0]
                warnings = "\n".join(one.message for one in found)
                refusal = next((name for name, words in REFUSALS.items() if words in warnings), None)
                return refusal or ("valid, but its tasks are not shipped" if error else "valid")

    return validate


def made_up(key):
    return URL if key.endswith("url") else "judge" if key.endswith("judge_model_server.name") else "dummy"


def test_every_complete_config_of_nemo_gym_validates(outcome):
    folders = ("benchmarks", "environments", "resources_servers", "responses_api_agents")
    files = sorted(
        one for folder in folders for one in CHECKOUT.glob(f"{folder}/**/*.yaml") if "tests" not in one.parts
    )
    found = defaultdict(list)
    for file in (one for one in files if A_SERVER.search(one.read_text())):
        found[outcome(file)].append(str(file.relative_to(CHECKOUT)))
    assert {name: len(paths) for name, paths in found.items()} == {
        "valid": 433,
        "valid, but its tasks are not shipped": 25,
        "valid, refused: no model_server": 17,
        "valid, refused: its own environment server": 2,
        "valid, refused: rollout_collection_driver": 1,
        "valid, refused: use_completions_api": 1,
        "an agent without its environment": 45,
        "an environment without its agent": 15,
        "refers to another config's server": 16,
        "names a file that the release lacks": 11,
        "has only models or overrides": 9,
    }


def with_defaults(file):
    """Return a config of NeMo RL's, laid over those that its `defaults` names."""
    own = OmegaConf.load(file)
    named = own.pop("defaults", [])
    bases = [with_defaults(file.parent / name) for name in ([named] if isinstance(named, str) else named)]
    return OmegaConf.merge(*bases, own)


def test_nemo_rls_examples_validate(outcome, monkeypatch):
    if not (checkout := os.environ.get("GYM_NEMO_RL_CHECKOUT")):
        pytest.skip("set GYM_NEMO_RL_CHECKOUT to a checkout of NVIDIA-NeMo/RL")
    for name, function in {"mul": operator.mul, "add": operator.add}.items():
        OmegaConf.register_new_resolver(name, function, replace=True)
    monkeypatch.setenv("PERSISTENT_CACHE", "cache")
    found = {}
    for file in sorted(Path(checkout, "examples/nemo_gym").rglob("*.yaml")):
        given = OmegaConf.to_container(with_defaults(file).env.nemo_gym, resolve=True)
        for key in ("effort_levels", "pad_dynamic_image_shapes", "is_trajectory_collection"):  # NeMo RL's own.
            given.pop(key, None)
        Path("given.yaml").write_text(yaml.safe_dump(given))
        found[str(file.relative_to(checkout))] = outcome("given.yaml")
        assert Servers(*gather(outcome.keywords, serving=True), only_this_machine=True).instances  # As RunHelper does.
    assert len(found) >= 20
    assert not {
        path: one for path, one in found.items() if one not in ("valid", "valid, but its tasks are not shipped")
    }
