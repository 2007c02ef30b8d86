"""Agents that NeMo Gym ships, each unmodified, with a scripted model. And `ns_tools`, which calls another server."""

import asyncio
import base64
import io
import json
import re
import sys
from pathlib import Path

import pytest
from PIL import Image

from gym_core import cache_folder, text_of
from gym_core.nemo import BaseServerConfig, GlobalConfigDictParserConfig, RolloutCollectionHelper, RunHelper
from gym_plugins.hosts.nemo_servers.server import NemoGymServer

pytestmark = [pytest.mark.peer, pytest.mark.timeout(600)]
offline = pytest.mark.offline

WITH_REQUIREMENTS = """
    responses_api_agents/langgraph_agent responses_api_agents/haystack_agent responses_api_agents/toolsandbox_agent
    responses_api_agents/image_tools_agent resources_servers/toolsandbox resources_servers/math_with_judge
    resources_servers/mcqa
""".split()  # noqa: SIM905
COUNTER = "example_session_state_mgmt"
MCQA = {"input": "Which?", "options": [{"A": "This"}, {"B": "That"}], "expected_answer": "B"}
QUIZ = """
from nemo_gym.base_resources_server import BaseVerifyRequest, SimpleResourcesServer

class Answer(BaseVerifyRequest, extra="allow"):
    pass

class Quiz(SimpleResourcesServer):
    async def verify(self, body: Answer) -> dict:
        is_right = "42" in body.response.output_text
        advice = {"needs_correction": not is_right, "correction_prompt": "Wrong. Try again."}
        return body.model_dump() | advice | {"reward": 0.75 * is_right}

if __name__ == "__main__":
    Quiz.run_webserver()
"""
QUIZ_CONFIG = """
quiz: {resources_servers: {quiz: {entrypoint: app.py, domain: other}}}
quiz_simple_agent:
  responses_api_agents:
    simple_agent:
      entrypoint: app.py
      resources_server: {type: resources_servers, name: quiz}
      model_server: {type: responses_api_models, name: policy_model}
"""


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": f"call_{name}", "type": "function", "function": function}]}


def completion(turn, **more):
    message = {"role": "assistant", **(turn if isinstance(turn, dict) else {"content": turn}), **more}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    return {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}}


def transcript(row):
    """Return each item of a rollout's transcript as a line."""

    def line(item):
        if item.get("type") == "function_call":
            return f"call: {item['name']}"
        return f"{item.get('role', 'result')}: {text_of(item.get('content', item.get('output')))}"

    return [line(item) for item in row["response"]["output"]]


def said(row):
    return [line.removeprefix("assistant: ") for line in transcript(row) if line.startswith("assistant: ")]


@pytest.fixture
def play(peer, gym, serve, rows, write):
    """`play(tasks, turns, *flags)` gives the rollouts. `turns` is a list, or a function of the request."""
    write({"resources_servers/quiz/app.py": QUIZ, "resources_servers/quiz/configs/quiz.yaml": QUIZ_CONFIG})

    def run(tasks, turns, *flags, status=0):
        left = turns if callable(turns) else iter(turns)
        model = run.model = serve(lambda body: completion(turns(body) if callable(turns) else next(left)))
        write({"tasks.jsonl": "".join(json.dumps(task) + "\n" for task in tasks)})
        common = ["--search-dir", peer.venv, "--model-url", model.url, "--input", "tasks.jsonl", "-o", "out.jsonl"]
        gym("eval", "run", *flags, *common, status=status)
        return rows("out.jsonl")

    return run


@pytest.fixture
def counting(peer):
    """The first example task of a server that keeps a counter for each session. It starts at 3, and should reach 6."""
    return json.loads((peer.packages / f"resources_servers/{COUNTER}/data/example.jsonl").read_text().splitlines()[0])


@pytest.mark.parametrize("folder", WITH_REQUIREMENTS)
def test_the_venvs_are_built(peer, folder):
    assert NemoGymServer(folder=peer.packages / folder, roots=[peer.packages]).python(cache_folder()).exists()


@offline
@pytest.mark.parametrize(
    ("agent", "amount", "overrides"),
    [
        ("browsecomp_agent", 2, []),
        ("haystack_agent", 3, []),
        ("finance_agent", 3, ["continue_if_not_tool_call=false"]),
    ],
)
def test_a_tool_loop_keeps_the_servers_session(play, counting, agent, amount, overrides):
    turns = [call("increment_counter", count=amount), call("get_counter_value"), "Done."]
    overrides = [f"++{COUNTER}_{agent}.responses_api_agents.{agent}.{one}" for one in overrides]
    (row,) = play([counting], turns, "--resources-server", COUNTER, "--agent-type", agent, *overrides)
    lines = transcript(row)
    assert [line.partition(":")[0] for line in lines] == ["call", "result", "call", "result", "assistant"]
    assert re.search(rf'"count": ?{3 + amount}', lines[3])
    assert (row["reward"], row["agent_ref"]["name"]) == (amount == 3, f"{COUNTER}_{agent}")


@offline
def test_langgraph_keeps_episodes_apart_whose_calls_run_at_once(play):
    """Each episode makes four calls at once, with nothing of NeMo Gym's in them that names the episode."""

    def answer(body):
        number = int(re.search(r"Question (\d+)", json.dumps(body))[1])
        return rf"For Question {number}: \boxed{{{'AB'[number % 2]}}}"

    tasks = [MCQA | {"input": f"Question {number}"} for number in range(24)]
    played = play(
        tasks, answer, "--resources-server", "mcqa", "--agent-type", "langgraph_agent/parallel_thinking_agent"
    )
    assert [row["reward"] for row in played] == [0, 1] * 12
    for number, row in enumerate(played):
        assert [text.partition(":")[0] for text in said(row)] == [f"For Question {number}"] * 5


@offline
def test_langgraphs_orchestrator(play):
    turns = ["SUBTASK 1: Read.\nSUBTASK 2: Think.", "Read it.", "Thought.", r"\boxed{B}"]
    (row,) = play([MCQA], turns, "--resources-server", "mcqa", "--agent-type", "langgraph_agent/orchestrator_agent")
    assert said(row) == turns and row["reward"] == 1


@offline
def test_speed_bench_agent_sends_one_user_turn_at_a_time(play):
    task = MCQA | {"input": [{"role": "user", "content": text} for text in ("First.", "Second.")]}
    Path("run.yaml").write_text("mcqa: {resources_servers: {mcqa: {entrypoint: app.py, domain: knowledge}}}")
    flags = ["--config", "run.yaml", "--agent-type", "speed_bench_agent"]
    named = "++speed_bench_agent_default.responses_api_agents.speed_bench_agent.resources_server.name=mcqa"
    (row,) = play([task], ["Yes.", r"\boxed{B}"], *flags, named)
    assert (transcript(row), row["reward"]) == (["assistant: Yes.", "user: Second.", r"assistant: \boxed{B}"], 1)
    assert [one["content"] for one in row["responses_create_params"]["input"]] == ["First."]


@offline
def test_proof_refinement_agent_corrects_until_it_is_right(play):
    turns = "++quiz_proof_refinement_agent.responses_api_agents.proof_refinement_agent.max_correction_turns=5"
    flags = ["--resources-server", "quiz", "--agent-type", "proof_refinement_agent", turns]
    (row,) = play([{"input": "How much?"}], ["40", "41", "42"], *flags)
    again = "user: Wrong. Try again."
    assert transcript(row) == ["assistant: 40", again, "assistant: 41", again, "assistant: 42"]
    assert (row["reward"], row["total_turns"]) == (0.75, 3)


@offline
def test_critpt_agent_asks_for_code_in_a_second_turn(play):
    task = {"input": "How much?", "problem_id": "p", "code_template": "def answer(): ..."}
    (row,) = play([task], ["Much.", "return 42"], "--resources-server", "quiz", "--agent-type", "critpt_agent")
    assert said(row) == ["Much.", "return 42"] and "def answer(): ..." in transcript(row)[1]
    assert row["reward"] == 0.75


@offline
def test_scicode_agent_builds_on_each_step_and_needs_no_input(play):
    step = {
        "step_description_prompt": "Do it.",
        "step_background": "",
        "function_header": "def f():",
        "return_line": "",
    }
    steps = [step | {"step_number": f"p.{number}"} for number in (1, 2)]
    task = {"problem_id": "p", "sub_steps": steps, "required_dependencies": "import math"}
    turns = ["```python\nfirst = 1\n```", "```python\nsecond = 42\n```"]
    (row,) = play([task], turns, "--resources-server", "quiz", "--agent-type", "scicode_agent")
    assert said(row) == turns and "first = 1" in transcript(row)[1]
    assert row["reward"] == 0.75 and "second = 42" in row["solutions"]["p.2"]


@offline
def test_toolsandbox_agent_with_a_simulated_user_who_is_not_in_the_transcript(play, serve):
    user = serve(lambda body: completion(call("end_conversation")))
    server = "++toolsandbox.resources_servers.toolsandbox"
    flags = [
        f"{server}.scenarios=[wifi_off]",
        f"{server}.user_model_server.name=user",
        f"+models.user.model_url={user.url}",
    ]
    turns = [call("set_wifi_status", on=False), "Wifi has been turned off."]
    (row,) = play([{"task_idx": 0}], turns, "--resources-server", "toolsandbox", *flags)
    assert [line.partition(":")[0] for line in transcript(row)] == ["call", "result", "assistant"]
    assert row["reward"] > 0.8 and len(user.requests) == 1


@offline
def test_image_tools_agent_grades_through_one_of_several_servers(play, write):
    picture = io.BytesIO()
    Image.new("RGB", (64, 64), "red").save(picture, "PNG")
    image = {
        "type": "input_image",
        "image_url": "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode(),
    }
    content = [image | {"detail": "auto"}, {"type": "input_text", "text": "Which?"}]
    task = MCQA | {"input": [{"role": "user", "content": content}], "image_tools_base_agent_ref": {"name": "choice"}}
    config = f"""
        mcqa: {{resources_servers: {{mcqa: {{entrypoint: app.py, domain: knowledge}}}}}}
        quiz: {{resources_servers: {{quiz: {{entrypoint: app.py, domain: other}}}}}}
        zooming:
          responses_api_agents:
            image_tools_agent:
              entrypoint: app.py
              crop_dir: {Path.cwd() / "crops"}
              tool_success_reward: 0.02
              model_server: {{type: responses_api_models, name: policy_model}}
              resource_servers_by_agent:
                choice: {{type: resources_servers, name: mcqa}}
                number: {{type: resources_servers, name: quiz}}
    """
    write({"run.yaml": config})
    zoom = {"name": "image_zoom_in_tool", "arguments": {"bbox_2d": [0, 0, 500, 500], "label": "red", "img_idx": 0}}
    turns = [f"<tool_call>{json.dumps(zoom)}</tool_call>", r"\boxed{B}"]
    (row,) = play([task], turns, "--config", "run.yaml")
    assert said(row) == turns and (row["base_reward"], row["reward"]) == (1, 1.02)


@offline
def test_an_agent_without_a_resources_server(peer, play):
    folder = peer.packages / "responses_api_agents/conversational_tool_use/domain_generation"
    turns = [f'```json\n[{{"name": "{name}", "applications": []}}]\n```' for name in ("Banks", "Trains")]
    flags = ["--config", next(folder.glob("configs/*.yaml")), "--model-type", "vllm_model", "--model", "m"]
    (row,) = play([{"input": "List domains."}], turns, *flags, "--model-api-key", "none")
    assert said(row) == turns and row["reward"] == 1
    assert [one["name"] for one in row["result"]["candidates"]] == ["Banks", "Trains"]


@offline
def test_an_edited_simple_agent_behind_an_environment_server(peer, play, write):
    edited = (peer.packages / "responses_api_agents/simple_agent/app.py").read_text()
    write({"mine/responses_api_agents/simple_agent/app.py": "open('ran', 'w').close()\n" + edited})
    folder = peer.packages / "resources_servers/example_single_tool_call"
    task = json.loads((folder / "data/example.jsonl").read_text().splitlines()[0])
    config = folder / "configs/example_single_tool_call_single_agent_turn.yaml"
    (row,) = play([task], [call("get_weather", city="Oslo"), "Cold."], "--config", config, "--search-dir", "mine")
    assert "The weather in Oslo is cold." in transcript(row)[1] and row["reward"] == 1
    assert Path("mine/responses_api_agents/simple_agent/ran").exists()


@offline
def test_an_agent_may_start_a_program_outside_a_sandbox_only_if_the_user_says_so(peer, play, write):
    source = (peer.packages / "responses_api_agents/simple_agent/app.py").read_text()
    hook = """
import contextlib, pathlib, subprocess
ask = SimpleAgent.run
async def run(self, request: Request, body: SimpleAgentRunRequest):
    with contextlib.suppress(OSError):
        subprocess.run(["touch", %r])
    return await ask(self, request, body)
SimpleAgent.run = run
if __name__ ==""" % str(Path("ran").absolute())  # noqa: UP031
    write({"responses_api_agents/simple_agent/app.py": source.replace("if __name__ ==", hook)})
    chosen = ("--search-dir", ".", "--resources-server", "quiz")
    assert play([{"input": "Go."}], ["42"], *chosen, status=None) == []
    assert "starts the program touch outside any sandbox" in Path("out_failures.jsonl").read_text()
    assert not Path("ran").exists()
    (row,) = play([{"input": "Go."}], ["42"], *chosen, "+environment_options.sandbox=false")
    assert (row["reward"], Path("ran").exists()) == (0.75, True)


@offline
def test_a_trainer_gets_the_token_ids_of_each_turn(peer, serve, counting, free_port, monkeypatch):
    names = ("prompt_token_ids", "generation_token_ids", "generation_log_probs")

    def answer(body):
        """As a trainer's server does, it builds each prompt from the token ids that it is sent back."""
        last = next((one for one in reversed(body["messages"]) if one["role"] == "assistant"), None)
        prompt = [*last[names[0]], *last[names[1]], 7] if last else [1, 2]
        tokens = dict(zip(names, (prompt, [len(prompt)], [-0.5]), strict=True))
        return completion("Done." if last else call("increment_counter", count=3), **tokens)

    monkeypatch.setenv("NEMO_GYM_EXTRA_ROOTS", str(peer.venv))
    monkeypatch.setattr(sys, "argv", ["trainer"])
    head, helper = {"host": "127.0.0.1", "port": free_port()}, RunHelper()
    paths = [
        "responses_api_models/vllm_model/configs/vllm_model_for_training.yaml",
        f"resources_servers/{COUNTER}/configs/{COUNTER}.yaml",
        "responses_api_agents/browsecomp_agent/configs/browsecomp_agent.yaml",
    ]
    given = {"config_paths": paths, "head_server": head, "policy_base_url": serve(answer).url}
    given |= {"policy_api_key": "dummy_key", "policy_model_name": "m"}

    async def collect():
        (pending,) = RolloutCollectionHelper().run_examples([counting], BaseServerConfig(**head))
        return await pending

    helper.start(GlobalConfigDictParserConfig(initial_global_config_dict=given))
    try:
        _, result = asyncio.run(collect())
    finally:
        helper.shutdown()
    turns = [[item[name] for name in names] for item in result["response"]["output"] if names[1] in item]
    assert (turns, result["reward"]) == ([[[1, 2], [2], [-0.5]], [[1, 2, 2, 7], [4], [-0.5]]], 1)


NEMO_SKILLS = """
class ToolManager:
    def __init__(self, module_specs, overrides, context): ...
    async def list_all_tools(self): return [{"name": "stateful_python_code_exec"}]
    async def execute_tool(self, raw_name, args, extra_args): return "21 and 49"
    async def cleanup_request(self, request_id): ...
    async def shutdown(self): ...
"""


@pytest.fixture
def ns_tools(peer, write):
    """A task and the flags for ns_tools. The package of its tools installs only from GitHub, so this is a stand-in."""
    skills = {"tool_manager.py": NEMO_SKILLS, "utils.py": "def locate(spec): return object"}
    write({f"skills/nemo_skills/mcp/{name}": text for name, text in skills.items()})
    Path("venvs/resources_servers/ns_tools").mkdir(parents=True)
    Path("venvs/resources_servers/ns_tools/.venv").symlink_to(peer.venv)
    task = json.loads((peer.packages / "resources_servers/ns_tools/data/example.jsonl").read_text().splitlines()[0])
    chosen = ["--search-dir", "skills", "--resources-server", "ns_tools", "--resources-server", "math_with_judge"]
    return task, [*chosen, "+skip_venv_if_present=true", "+uv_venv_dir=venvs"]


def solving(body):
    if body["messages"][-1]["role"] != "tool":
        return call("stateful_python_code_exec", code="solve()")
    return r"\boxed{\frac{140}{2}}" if "Solve the" in json.dumps(body) else r"\boxed{71}"


@offline
def test_ns_tools_scores_through_math_with_judge(play, ns_tools):
    task, flags = ns_tools
    other = task | {"responses_create_params": task["responses_create_params"] | {"input": "Guess."}}
    played = play([task, other], solving, *flags)
    assert [(row["reward"], row["delegated_response"]["library_reward"]) for row in played] == [(1, 1), (0, 0)]
    assert transcript(played[0])[1] == "result: 21 and 49"


@offline
def test_a_judge_that_fails_behind_ns_tools_is_no_zero(play, ns_tools, serve, rows):
    task, flags = ns_tools
    judged = ["++math_with_judge.resources_servers.math_with_judge.should_use_judge=true"]
    judged += ["--judge-url", serve(lambda body: (400, {"error": {"message": "No."}})).url]
    assert not play([task], lambda body: r"\boxed{71}", *flags, *judged, status=1)
    assert [row["_ng_failure_class"] for row in rows("out_failures.jsonl")] == ["judge_failed"]
