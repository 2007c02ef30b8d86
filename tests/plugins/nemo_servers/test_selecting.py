"""Which of NeMo Gym's servers a config starts, and what is refused before any does. tests/peer starts the real ones."""

import json
from pathlib import Path

import pytest

from gym_core.config.compose import gather, to_settings
from gym_core.nemo import releases
from gym_core.plan.components import Components
from gym_core.plan.spec import make_spec

URL = "http://127.0.0.1:9/v1"  # Nothing is started, so nothing is sent there.
AGENT = """
NAME:
  responses_api_agents:
    KIND:
      entrypoint: app.py
      description: Tries twice
      resources_server: {type: resources_servers, name: SERVER}
      model_server: {type: responses_api_models, name: policy_model}
"""
RETRY = "mcqa_retry.responses_api_agents.retry"
CHOSEN = ("--resources-server", "mcqa", "--agent-type", "retry", "--model-url", URL)


def agent(name, kind, server):
    return AGENT.replace("NAME", name).replace("KIND", kind).replace("SERVER", server)


@pytest.fixture(autouse=True)
def layout(write, monkeypatch):
    """A root with mcqa and simple_agent as released, which here means empty, and an agent of its own."""
    mcqa = "mcqa: {resources_servers: {mcqa: {entrypoint: app.py}}}" + agent(
        "mcqa_simple_agent", "simple_agent", "mcqa"
    )
    files = {
        "resources_servers/mcqa/configs/mcqa.yaml": mcqa,
        "resources_servers/mcqa/data/example.jsonl": '{"input": "Which?", "expected_answer": "A"}',
        "responses_api_agents/retry/configs/retry.yaml": agent("retry", "retry", "'???'"),
        "responses_api_agents/simple_agent/configs/simple_agent.yaml": agent("simple_agent", "simple_agent", "'???'"),
    }
    scripts = ("resources_servers/mcqa", "responses_api_agents/retry", "responses_api_agents/simple_agent")
    write(files | {f"{folder}/app.py": "" for folder in scripts})
    real = releases.checksum_of
    known = json.loads(Path(releases.__file__).with_name("releases.json").read_text())

    def checksum_of(file):
        return real(file) if file.read_text() else known["/".join(file.parts[-3:-1])][file.name][0]

    monkeypatch.setattr(releases, "checksum_of", checksum_of)


def components(**keywords):
    composed, roots = gather({"model_url": URL, **keywords})
    return Components(make_spec(to_settings(composed), roots, composed.values, list))


def started(**keywords):
    """Return the folders of the servers that would be started."""
    (selection,) = components(**keywords).selections
    folders = [selection.options.get("folder"), *selection.options.get("folders", {}).values()]
    return [folder.name for folder in folders if folder]


@pytest.mark.parametrize(
    ("edited", "servers"),
    [("resources_servers/mcqa", ["mcqa"]), ("responses_api_agents/simple_agent", ["mcqa", "simple_agent"])],
)
def test_an_edited_server_runs_in_place_of_ours_and_one_line_says_so(gym, write, edited, servers):
    assert started(resources_server="mcqa") == []
    write({f"{edited}/app.py": "# Mine."})
    assert started(resources_server="mcqa") == servers
    said = gym("env", "validate", "--resources-server", "mcqa", "--model-url", URL, "--limit", 1).stderr
    assert said.count(f"{edited} differs from NeMo Gym's releases") == 1


def test_its_agents_are_listed_and_found_unless_ours_replace_them(gym):
    listed = {one["name"] for one in json.loads(gym("list", "agents", "--json").stdout)}
    assert {"retry", "simple"} <= listed and "simple_agent" not in listed
    assert "retry" in gym("search", "agents", "twice").stdout


def test_an_agent_starts_with_its_server_and_gives_other_uses_of_the_policy_a_role():
    user = f"+{RETRY}.user_model_server={{type:responses_api_models,name:policy_model}}"
    assert started(resources_server="mcqa", agent_type="retry") == ["mcqa", "retry"]
    built = components(resources_server="mcqa", agent_type="retry", overrides=[user])
    assert built.services.roles == {"mcqa": {"user": built.policy.model}}


def test_no_option_of_the_servers_holds_a_models_key():
    key, own = "sk-model-0123456789", "sk-search-0123456789"
    overrides = [f"+policy_api_key={key}", f"+{RETRY}.keys=['Bearer ${{policy_api_key}}',{own}]"]
    (selection,) = components(resources_server="mcqa", agent_type="retry", overrides=overrides).selections
    assert key not in repr(selection.options) and own in repr(selection.options)


def test_a_replaced_generative_reward_model_keeps_its_type(write):
    config = """
        compare:
          resources_servers:
            genrm_compare: {entrypoint: app.py, genrm_model_server: {type: responses_api_models, name: ranker}}
        ranker: {responses_api_models: {genrm_model: {entrypoint: app.py, supports_principle_role: false}}}
    """
    write({"run.yaml": config, "resources_servers/genrm_compare/app.py": ""})
    built = components(config="run.yaml", models={"ranker": {"model_url": URL}})
    ranker = built.models.named("ranker")
    assert (ranker.type, ranker.model.config.supports_principle_role) == ("genrm_model", False)
    assert built.workloads["compare"].new_environment().grades_groups


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--resources-server", "mcqa", "--agent", "retry"], "Give --agent-type retry."),
        ([*CHOSEN, "--agent", "simple"], "has the agent 'retry'. To replace that, give --agent-type."),
        (["--environment", "calculator", "--agent-type", "retry"], "'calculator' is an environment of gym-core's"),
        ([*CHOSEN, f"++{RETRY}.entrypoint=main.py"], "no search root has responses_api_agents/retry/main.py"),
        ([*CHOSEN, "+mcqa.resources_servers.mcqa.allowed_agents=[other]"], "does not support the agent 'retry'"),
        ([*CHOSEN, "--environment-url", URL], "Leave out --environment-url."),
    ],
)
def test_a_wrong_choice_gets_one_clear_error(gym, flags, message):
    done = gym("eval", "run", *flags, *([] if URL in flags else ["--model-url", URL]), status=None)
    assert done.returncode and message in done.stderr


@pytest.mark.parametrize(
    ("added", "words"),
    [
        ("rollout_collection_driver: a.b:c", "rollout_collection_driver"),
        (
            "policy_model: {responses_api_models: {vllm_model: {entrypoint: app.py, use_completions_api: true}}}",
            "use_completions_api",
        ),
        (
            "game: {environment_servers: {game: {entrypoint: a, one: {type: responses_api_agents, name: mine}}}}",
            "'game' of game runs only in NeMo Gym",
        ),
        ("alone: {responses_api_agents: {retry: {entrypoint: app.py}}}", "names no model_server"),
    ],
)
def test_what_only_nemo_gym_can_play_validates_with_a_warning_and_is_refused(gym, write, added, words):
    config = "mcqa: {resources_servers: {mcqa: {entrypoint: app.py}}}" + agent("mine", "retry", "mcqa") + added
    write({"run.yaml": config})
    flags = ["--config", "run.yaml", "--model-url", URL]
    assert words in gym("env", "validate", "--server-types", *flags).stdout
    assert words in gym("eval", "run", *flags, status=None).stderr
