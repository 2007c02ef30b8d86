"""`gym env`, and the commands of no group."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from gym_core.http.server import free_port
from gym_core.registry.catalog import open_catalog

SELECTED = "--benchmark sums --environment pairs --resources-server mcqa --search-dir root --config picky.yaml"
PAIRED = f"{SELECTED} --agent-type simple_agent --allow-unsupported-pairing"
MODEL = "--model-type vllm_model --model m --model-api-key sk-123456 --model-url"


@pytest.fixture
def jar(cli):
    """A new plugin in the search root `root`, without its own tests."""
    cli("env init jar")
    shutil.rmtree("jar/tests")
    return Path(shutil.move("jar", "root"), "gym_jar")


def test_help(run):
    assert "eval run" in run().stdout and "eval run" in run("-h").stdout


def test_version(run):
    assert run.json()["nemo_gym"] == json.loads(run("+json_format=true").stdout)["nemo_gym"] == "0.7.0"


def test_list(run):
    def names(words):
        return [one["name"] for one in run.json(f"{words} --search-dir root")]

    filters = "--kind benchmark --domain math --modality text --licensing MIT --status experimental"
    assert names(f"environments {filters} --lifecycle deprecated") == ["sums"]
    assert names("environments --status no-manifest") == ["pairs"]
    assert "sums" not in names("benchmarks --lifecycle active")
    assert "simple" in names("agents") and "vllm" in names("models") and "mcqa" in names("resources-servers")
    assert run.json("benchmarks --search-dir root +component_name=sums")["details"]["agent"] == "sums_agent"
    assert "Traceback" in run("benchmarks absent --verbose", 1).stderr


def test_search(run):
    assert run.json("benchmarks small sums --search-dir root")[0]["name"] == "sums"
    assert run.json("+query=calculater")[0]["name"] == "calculator"


def test_env_start(run, cli, model):
    head = f"+head_server.port={free_port()}"
    assert "allow" in run(f"{SELECTED} {MODEL} {model.url} +dry_run=true", 1).stderr
    try:
        assert "servers ready!" in run(f"{PAIRED} {MODEL} {model.url} --detach {head}").stdout
        running = {one["process_name"]: one["name"] for one in json.loads(cli(f"env status --json {head}").stdout)}
    finally:
        cli(f"env stop {head}")
    assert running.keys() >= {"sums", "pairs", "mcqa", "pairs_simple_agent"} and running["policy_model"] == "vllm_model"


def test_env_prefetch(run):
    assert run(f"{PAIRED} --model-type vllm_model").stdout == "Nothing needs a venv.\n"


def test_env_status(run, helper, model):
    head = helper(environment="calculator", model_url=model.url).head
    assert [one["status"] for one in run.json(head)] == ["success"] * 4


def test_env_resolve(run):
    resolved = yaml.safe_load(run("--config environments/pairs/config.yaml --search-dir root +hf_token=abc").stdout)
    assert resolved.keys() == {"pairs", "pairs_agent", "hf_token"} and resolved["hf_token"] == "****"


def test_env_validate(run, model, write):
    assert run.json(PAIRED)["warnings"] and not run.json(f"{PAIRED} --strict", status=1)["valid"]
    assert run.json(f"{PAIRED} {MODEL} {model.url}")["valid"]
    named = "+onboarding_name=sums --kind benchmark --search-dir root"
    assert not run.json(named, status=1)["valid"]
    assert run.json("--manifest root/benchmarks/sums/manifest.yaml --sync")["synchronized_fields"] == ["datasets"]
    assert run.json(named)["valid"]
    write({"bad.yaml": "q: {resources_servers: {mcqa: {entrypoint: app.py, grading_mode: TODO}}}"})
    assert not run.json("--server-types --config bad.yaml", status=1)["valid"]
    assert run.json("--server-types --config bad.yaml --ignore-input-containing TODO")["valid"]


def test_env_test(run, jar):
    cases = jar / "cases.jsonl"
    cases.write_text(json.dumps(json.loads(cases.read_text().splitlines()[0]) | {"expected_reward": 0.5}))
    assert "expected the reward 0.5" in run("--resources-server jar --search-dir root", 1).stdout
    assert "0.5 -> 1.0" in run("+onboarding_name=jar --kind environment --update-expected --search-dir root").stderr
    visible = open_catalog({"search_dir": "root"}).visible()
    names = [one.name for one in visible if not one.is_plain_flavor and one.kind != "commands"]
    shard = f"--all --search-dir root +num_shards={len(names)} +shard_index={names.index('jar')}"
    keys = "+should_validate_data=true +delete_venvs_after_each_test=true +fail_on_total_and_test_mismatch=true"
    assert [(one["name"], one["passed"]) for one in run.json(f"{shard} {keys}")] == [("jar", True)]
    assert run(f"{shard} +setup_only=true").stdout == "Nothing needs a venv.\n"


@pytest.mark.full
def test_setup_only_builds_a_venv(cli, write):
    write({"gym.yaml": "environments: {apart: {target: 'absent:Nothing', placement: venv}}"})
    assert Path(json.loads(cli("env test apart +setup_only=true --json").stdout)["apart"]).is_file()


@pytest.mark.full
def test_env_publish(run, jar):
    assert Path(run.json("+onboarding_name=jar --kind environment --search-dir root")["wheel"]).is_file()


def test_env_init(run):
    def made(name, words):
        run(words)
        manifest = yaml.safe_load(Path(name, f"gym_{name}/gym.yaml").read_text())
        return {
            kind: entries[name] for kind, entries in manifest.items() if isinstance(entries, dict) and name in entries
        }

    run("--resources-server resources_servers/aa")
    assert Path("resources_servers/aa/app.py").is_file() and not Path("aa").exists()
    own = made("bb", "--environment bb --profile custom-gym-agent-loop --reward-range -1 1 --lower-is-better")
    assert own["environments"]["reward"] == {"range": [-1, 1], "higher_is_better": False}
    assert own["environments"]["profile"] == "custom-gym-agent-loop"
    reused = made("cc", "--benchmark cc --reuse-verifier exact_match --reward-range 0 1 --higher-is-better")
    assert reused["benchmarks"]["environment"] == "exact_match"
    assert "benchmarks" in made("dd", "+scaffold_kind=benchmark +scaffold_name=dd")


def test_env_schema(run, jar):
    assert json.loads(run("--resources-server jar --search-dir root").stdout)["required"] == ["start", "target"]


def test_env_packages(run, jar):
    listed = run.json("--resources-server jar --search-dir root")
    assert "pydantic" in [one["name"] for one in listed]
    assert json.loads(run("--resources-server jar --search-dir root +format=json").stdout) == listed


def test_dev_test(run):
    done = run("-- --version")
    assert "pytest " in done.stdout + done.stderr


def test_dev_reinstall(run):
    assert "pip install --force-reinstall" in run().stdout
