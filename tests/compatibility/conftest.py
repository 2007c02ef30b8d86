"""Each command's test is written with flags. It runs a second time as keys, through the older program."""

import json
import re

import pytest

from gym_core.http.server import free_port
from gym_core.nemo import GlobalConfigDictParserConfig, RunHelper, scripts as legacy
from tests.compatibility.table import OF_COMMANDS, name_of_test
from tests.storages.fixtures import *  # noqa: F403

SERVERS = """
{name}: {{resources_servers: {{exact_match: {{entrypoint: app.py, domain: math, description: Small sums}}}}}}
{name}_agent:
  responses_api_agents:
    simple_agent:
      entrypoint: app.py
      resources_server: {{type: resources_servers, name: {name}}}
      model_server: {{type: responses_api_models, name: policy_model}}
      datasets: [{{{dataset}}}]
"""
ROOT = {
    "benchmarks/sums/config.yaml": SERVERS.format(
        name="sums",
        dataset="name: sums, type: benchmark, jsonl_fpath: benchmarks/sums/sums.jsonl, prompt_config: plain.yaml, "
        "prepare_script: benchmarks/sums/prepare.py",
    ),
    "benchmarks/sums/prepare.py": """
        import json
        from pathlib import Path

        def prepare(count=3):
            path = Path(__file__).with_name("sums.jsonl")
            path.write_text("".join(json.dumps({"sum": f"{n}+1", "answer": str(n + 1)}) + "\\n" for n in range(count)))
            return path
        """,
    "benchmarks/sums/sums.jsonl": '{"sum": "1+1", "answer": "2"}\n{"sum": "2+1", "answer": "3"}\n',
    "benchmarks/sums/manifest.yaml": """
        name: sums
        kind: benchmark
        version: 0.1.0
        domain: math
        description: Small sums
        modality: text
        licensing: MIT
        lifecycle: deprecated
        authors: [gym-core]
        integration_profile: custom-gym-verifier
        reward: {range: [0, 1], higher_is_better: true}
        resources_server: exact_match
        agent_server: simple_agent
        model_server: policy_model
        datasets: []
        canonical_split: benchmark
        standard_prompt_config: plain.yaml
        """,
    "environments/pairs/config.yaml": SERVERS.format(
        name="pairs", dataset="name: pairs, type: train, license: MIT, jsonl_fpath: environments/pairs/train.jsonl"
    ),
    "environments/pairs/train.jsonl": '{"input": "1+1", "answer": "2"}\n{"input": "2+2", "answer": "4"}\n',
    "plain.yaml": "user: Solve {sum}",
    "picky.yaml": "pairs: {resources_servers: {exact_match: {allowed_agents: [gymnasium_agent]}}}",
}


def as_keys(words, keys):
    """Each flag in `keys`, with the values after it, becomes an override."""
    respelt = []
    for part in re.split(r" (?=-[-a-z]|\+)", words):
        flag, *values = part.split()
        values = [one if re.fullmatch(r"-?[\d.]+", one) else repr(one) for one in values] or ["true"]
        value = values[0] if len(values) == 1 else f"[{','.join(values)}]"
        respelt.append(f"+{keys[flag]}={value}" if flag in keys and respelt else part)
    return " ".join(respelt)


@pytest.fixture(params=["flags", "keys"])
def run(request, cli, write):
    """`run(words)` is the test's command with these words, arguments first. It must use all of its names in the table.

    The folder `root` has a benchmark and an environment in NeMo Gym's layout.
    """
    write({f"root/{name}": text for name, text in ROOT.items()})
    names = [one for one in OF_COMMANDS if name_of_test(one.command) == request.function.__name__ and not one.test]
    command, has_keys = names[0].command.removesuffix(" TARGET"), request.param == "keys"
    flags = [one for one in names if one.spellings[0].startswith("--") and command != "eval submit"]
    keys = {one.spellings[0]: one.key or one.spellings[0][2:].replace("-", "_") for one in flags if has_keys}
    unused = {one.spellings[0] for one in names if has_keys or not one.spellings[0].startswith("ng_")}

    def run(words="", status=0, **options):
        line = f"{command} {words}".strip()
        unused.difference_update(word.partition("=")[0] for word in line.split())
        older = [
            (new, old) for old, new in legacy.REPLACEMENTS.items() if has_keys and f"{line} ".startswith(f"{new} ")
        ]
        if not older:
            return cli(as_keys(line, keys), status, **options)
        new, old = max(older)
        unused.discard(f"ng_{old}")
        program, _, arguments = as_keys(f"ng_{old}{line.removeprefix(new)}", keys).partition(" ")
        done = cli(arguments, status, program=program, **options)
        assert f"use `gym {new}` instead" in done.stderr
        return done

    run.json = lambda words="", **options: json.loads(run(f"{words} --json", **options).stdout)
    failures = request.session.testsfailed
    yield run
    assert not unused or request.session.testsfailed > failures, "these names of the table were not run"


@pytest.fixture
def model(serve):
    """A chat server that always says 2, and refuses a prompt that says so."""
    reply = {"choices": [{"message": {"role": "assistant", "content": "2"}, "finish_reason": "stop"}]}
    return serve(lambda body: (400, {"error": {"message": "no"}}) if "refuse" in str(body["messages"]) else reply)


@pytest.fixture
def helper():
    """`helper(...)` starts a `RunHelper` with these settings. Its `head` is the override that finds it."""
    helpers = []

    def start(**settings):
        helpers.append(started := RunHelper())
        started.head = f"+head_server.port={(port := free_port())}"
        tree = {"head_server": {"port": port}, **settings}
        started.start(GlobalConfigDictParserConfig(initial_global_config_dict=tree, skip_load_from_cli=True))
        return started

    yield start
    for one in helpers:
        one.shutdown()
