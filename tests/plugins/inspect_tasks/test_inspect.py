"""Inspect's tasks through `gym eval run`, with the real Inspect in `build/inspect`."""

import base64
import json
import os
import re
import shutil
import subprocess
import threading
import time
import zlib
from pathlib import Path

import pytest

from gym_core import read_rollouts

pytestmark = pytest.mark.hosting

VENV = Path(os.environ.get("GYM_INSPECT_VENV") or Path(__file__).parents[3] / "build/inspect")
OWN = "own_tasks.py@"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(autouse=True)
def own_tasks(_isolated, tmp_path_factory, monkeypatch):
    assert (VENV / "bin/inspect").exists(), "run `make test-hosting`, which builds the venv"
    shutil.copy(Path(__file__).with_name("own_tasks.py"), ".")
    Path("pixel.png").write_bytes(base64.b64decode(PIXEL))
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def run(gym):
    """`run(task, server, ...)` returns the scored rollouts, or with `status=` what the command wrote."""

    def start(task, policy, *flags, status=0):
        selected = ("--search-dir", VENV, "--environment", f"inspect/{task}".rstrip("/"), "--model-url", policy.url)
        done = gym("eval", "run", *selected, "--output", "run", *flags, status=status)
        return done.stderr if status else sorted(read_rollouts("run"), key=lambda one: str(one.task["id"]))

    return start


def says(text="", tool=None, **arguments):
    message = {"role": "assistant", "content": text or None}
    if tool:
        function = {"name": tool, "arguments": json.dumps(arguments)}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool else "stop"}
    usage = {"prompt_tokens": 5, "completion_tokens": 5, "total_tokens": 10}
    return {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def prompt_of(body):
    """Return a request's text without the grader's random code, and without the model's name."""
    return re.sub(r"\([0-9a-f]{8}\)|gym/policy|openai-api/p/m", "", "\n".join(map(text_of, body["messages"])))


def pick(body, *choices):
    return choices[zlib.crc32(prompt_of(body).encode()) % len(choices)]


def adder(body):
    """Gets the sums of 1 and 3 right, and calls the tools that it is offered."""
    n = int(re.search(r"What is (\d+)", prompt_of(body))[1])
    answer = str(2 * n) if n % 2 else "0"
    tools = [one["function"]["name"] for one in body.get("tools", ())]
    if "add" in tools and len(body["messages"]) < 3:
        return says(tool="add", a=n, b=n if n < 4 else "four")
    return says(tool="submit", answer=answer) if "submit" in tools else says(answer)


def grader(body):
    return says("GRADE: " + "CPIC"[int(re.search(r"What is (\d+)", prompt_of(body))[1]) - 1])


def airline_agent(body):
    if body["messages"][-1]["role"] == "tool":
        return says("I cannot do that.")
    return says(tool="get_user_details", user_id="raj_sanchez_7340")


def customer(body):
    return says("###STOP###" if len(body["messages"]) > 2 else "Please cancel my flight.")


def support_agent(body):
    if body["messages"][-1]["role"] == "tool":
        return says("Done.")
    customer_id = re.search(r"CX-\d+|$", prompt_of(body))[0]
    return pick(body, says("No."), says(tool="resolve_ticket", customer_id=customer_id, resolution="Refunded. " * 9))


def comparable(requests):
    """Return the requests in a form in which what the two clients merely spell differently is equal."""
    found = []
    for body in requests:
        fields = {name: value for name, value in body.items() if name not in ("model", "messages", "tools")}
        fields["max_tokens"] = fields.pop("max_completion_tokens", fields.get("max_tokens"))
        fields["tools"] = [one["function"] | {"strict": None} for one in body.get("tools", ())]
        fields["messages"] = [
            {name: value for name, value in one.items() if value}
            | {"content": one["content"] if "image_url" in str(one) else prompt_of({"messages": [one]})}
            for one in body["messages"]
        ]
        found.append(json.dumps(fields, sort_keys=True))
    return sorted(found)


READ_LOG = """
import json, sys
from inspect_ai.log import list_eval_logs, read_eval_log
from inspect_ai.scorer import value_to_float
(log,) = map(read_eval_log, list_eval_logs("logs"))
values = {(str(one.id), one.epoch): next(iter(one.scores.values())).value for one in log.samples}
print(json.dumps([[*key, value_to_float()(one[sys.argv[1]] if sys.argv[1] else one)] for key, one in values.items()]))
"""


def case(task, policy, other=None, *, role="grader", key="", limit=4, **args):
    return pytest.param(task, policy, other, role, key, limit, args, id=task.removeprefix(OWN))


@pytest.mark.parametrize(
    ("task", "policy", "other", "role", "key", "limit", "args"),
    [
        case(f"{OWN}plain", adder, epochs=2),
        case(f"{OWN}with_tools", adder),
        case(f"{OWN}agent", adder),
        case(f"{OWN}choices", lambda body: says("ANSWER: " + pick(body, *"ABCD"))),
        case(f"{OWN}graded", adder, grader),
        case("inspect_evals/tau2_airline", airline_agent, customer, role="user", limit=3, shuffle=False),
        case("inspect_evals/agent_threat_bench_data_exfil", support_agent, key="utility", limit=8),
        case(
            "inspect_evals/persistbench_sycophancy",
            lambda body: says("You are right."),
            lambda body: says(json.dumps({"score": pick(body, 1, 2, 3, 4, 5), "reasoning": "So."})),
        ),
    ],
)
def test_inspect_sends_the_same_requests_and_gives_the_same_rewards(
    task, policy, other, role, key, limit, args, serve, run
):
    ours, theirs = ([serve(policy), serve(other)] for _ in range(2))
    variables = {"P_BASE_URL": theirs[0].url, "O_BASE_URL": theirs[1].url, "P_API_KEY": "k", "O_API_KEY": "k"}
    command = [VENV / "bin/inspect", "eval", task, "--model", "openai-api/p/m", "--limit", str(limit)]
    command += ["--model-role", f"{role}=openai-api/o/m", "--display", "none", "-M", "stream=false"]
    command += [f"-T{name}={value}" for name, value in args.items()]
    subprocess.run(command, env=os.environ | variables, check=True)
    expected = json.loads(subprocess.check_output([VENV / "bin/python", "-c", READ_LOG, key]))

    flags = [f"+environment_options.args.{name}={value}" for name, value in args.items()]
    flags += ["--judge-url", ours[1].url] if role == "grader" else [f"+models.{role}.model_url={ours[1].url}"]
    rollouts = run(task.removeprefix("inspect_evals/"), ours[0], "--limit", limit, *flags)
    assert sorted([str(one.task["id"]), one.rollout_index + 1, one.reward] for one in rollouts) == sorted(expected)
    assert len({one.reward for one in rollouts}) > 1
    for mine, its in zip(ours, theirs, strict=True):
        assert comparable(mine.requests) == comparable(its.requests)
    assert sum(one.steps for one in rollouts) == len(ours[0].requests)


def test_every_model_is_one_of_the_runs_and_only_the_policys_turns_are_recorded(serve, run):
    policy, judge, user = (serve(lambda body: says("2")) for _ in range(3))
    flags = ("--judge-url", judge.url, f"+models.user.model_url={user.url}", "+environment_options.policy_roles=[hero]")
    (rollout,) = run(f"{OWN}many_models", policy, *flags)
    assert list(map(prompt_of, policy.requests)) == ["role hero", "What is 1 + 1?"]
    assert list(map(prompt_of, user.requests)) == ["role user"]
    assert list(map(prompt_of, judge.requests)) == ["role critic", "named", "unnamed in a scorer", "named early"]
    assert (judge.requests[0]["temperature"], rollout.steps, rollout.reward) == (0.9, 2, 1)


def test_a_role_without_a_model_stops_the_run(serve, run):
    policy = serve(adder)
    assert "Give +models.user.model_url=URL" in run(f"{OWN}many_models", policy, status=1)
    assert "needs a judge model" in run(f"{OWN}graded", policy, status=2)
    assert not policy.requests


def test_a_judge_without_a_verdict_is_a_failure_and_resume_asks_only_the_judge(serve, run):
    policy, judge = serve(adder), serve(lambda body: says("Hm.") if "What is 1" in prompt_of(body) else grader(body))
    rollouts = run(f"{OWN}graded", policy, "--judge-url", judge.url, status=None)
    assert [one.reward for one in rollouts] == [0.5, 0, 1]
    assert "Grade not found" in Path("run/rollouts_failures.jsonl").read_text()
    judge.handler = grader
    assert [one.reward for one in run(f"{OWN}graded", policy, "--judge-url", judge.url, "--resume")] == [1, 0.5, 0, 1]
    assert len(policy.requests) == 4


@pytest.mark.parametrize(("fault", "message"), [("die", "ended with status 137"), ("raise", "KeyError")])
def test_a_broken_sample_fails_alone_and_replays_despite_unseeded_randomness(fault, message, serve, run, gym):
    Path("fault").write_text(fault)
    policy = serve(lambda body: says() if "What is 3" in prompt_of(body) else adder(body))
    flags = ("--concurrency", 1, "--num-repeats", 2, "--only-tasks", "sum-[123]")
    rollouts = run(f"{OWN}fragile", policy, *flags, status=None)
    assert [one.reward for one in rollouts] == [1, 1, 0, 0]  # An empty reply is a mistake.
    assert message in Path("run/rollouts_failures.jsonl").read_text()
    Path("fault").unlink()
    rollouts = run(f"{OWN}fragile", policy, *flags, "--resume")
    assert [(one.reward, one.restarts) for one in rollouts] == [(1, 0)] * 2 + [(0, 0)] * 4
    assert len({prompt_of(body).split(": ")[1] for body in policy.requests}) == len(policy.requests) == 6
    for one in rollouts:
        assert f"Epoch {one.rollout_index + 1} of {one.task['id']}" in one.request.input[0]["content"]
    if fault == "raise":
        gym("eval", "reverify", "run", "--search-dir", VENV, "--fail-on-change")


@pytest.mark.parametrize(
    ("flag", "stop_reason", "limit"),
    [("+max_steps=2", "max_steps", None), ("+environment_options.args.message_limit=5", "completed", "message")],
)
def test_at_a_limit_the_turns_so_far_are_graded(flag, stop_reason, limit, serve, run):
    rollouts = run(f"{OWN}with_tools", serve(lambda body: says("2", tool="add", a=1, b=1)), flag)
    assert [one.reward for one in rollouts] == [1, 0, 0, 0]
    ends = {(one.steps, one.stop_reason, one.verdict.details.get("sample_limit")) for one in rollouts}
    assert ends == {(2, stop_reason, limit)}


def test_the_text_of_a_context_overflow_is_no_answer_and_a_servers_fault_is_no_zero(serve, run):
    def policy(body):
        if "What is" not in prompt_of(body):  # The run asks whether the server is up.
            return says("Yes.")
        if "What is 2" in prompt_of(body):
            return 200, {"choices": [{"message": {"content": "4"}, "finish_reason": "abort"}]}
        error = {"code": "context_length_exceeded", "message": "The maximum context length is 2 tokens."}
        return (400, {"error": error}) if len(body["messages"]) > 1 and "What is 1" in prompt_of(body) else adder(body)

    flags = ("--limit", 3, "--concurrency", 1, "+model_options.max_attempts=1")
    rollouts = run(f"{OWN}with_tools", serve(policy), *flags, status=None)
    ends = [(one.task["id"], one.reward, one.stop_reason) for one in rollouts]
    assert ends == [("sum-1", 0, "context_overflow"), ("sum-3", 1, "completed")]


def test_each_of_several_choices_is_a_call(serve, run):
    (rollout,) = run(f"{OWN}best_of_two", serve(adder))
    assert (rollout.reward, rollout.steps) == (2, 2)


def test_a_tasks_time_limit_ends_a_slow_model_and_a_hung_tool_with_a_score(serve, run):
    def policy(body):
        time.sleep(4 * (is_first := "What is 1" in prompt_of(body)))
        return says("2 4", tool="add", a=1 if is_first else 13, b=1)

    slow, hung = run(f"{OWN}with_tools", serve(policy), "--limit", 2, "+environment_options.args.time_limit=3")
    assert (slow.reward, slow.stop_reason) == (1, "max_episode_seconds")
    assert (hung.reward, hung.verdict.details["sample_limit"]) == (1, "working")


def test_256_episodes_are_open_at_once(serve, run):
    all_open = threading.Barrier(256, timeout=120)
    policy = serve(lambda body: (all_open.wait(), adder(body))[1])
    rollouts = run(f"{OWN}plain", policy, "+environment_options.args.count=128", "--num-repeats=2", "--concurrency=256")
    assert len(rollouts) == 256
    assert all(one.reward == int(one.task["id"][4:]) % 2 for one in rollouts)


def test_the_task_gets_no_key_and_leaves_no_file(serve, run, monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(name, f"sk-0123456789abcdefghijklmn{name}")
    Path(".env").write_text("ANTHROPIC_API_KEY=sk-0123456789")
    before, policy = set(Path().iterdir()), serve(lambda body: says("2"))
    run(f"{OWN}nosy", policy, "+environment_options.variables=[HF_TOKEN]")
    assert {"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "HF_TOKEN"} & {*prompt_of(policy.requests[0]).split()} == {
        "HF_TOKEN"
    }
    assert {one.name for one in set(Path().iterdir()) - before} <= {"run", "__pycache__"}
    assert [one for one in Path.home().rglob("*") if one.is_file()] == []


def test_the_local_sandbox_runs_only_when_it_is_named(serve, run):
    def policy(body):
        last = body["messages"][-1]
        return says(text_of(last)) if last["role"] == "tool" else says(tool="bash", command="cat note")

    server = serve(policy)
    assert "no isolation" in run(f"{OWN}shell", server, status=1)
    assert not server.requests
    (rollout,) = run(f"{OWN}shell", server, "+environment_options.sandbox=local")
    assert (rollout.reward, rollout.response.text) == (1, "It is 42.")


def test_an_image_file_reaches_the_model(serve, run):
    run(f"{OWN}picture", policy := serve(adder), f"+environment_options.args.path={Path('pixel.png').absolute()}")
    assert policy.requests[0]["messages"][0]["content"][1]["image_url"]["url"] == f"data:image/png;base64,{PIXEL}"


def test_a_metrics_own_conversion_gives_the_reward(serve, run):
    assert [one.reward for one in run(f"{OWN}own_grades", serve(adder))] == [1, 0]


@pytest.mark.parametrize(
    ("task", "flags", "message"),
    [
        ("", [], "Name an Inspect task"),
        ("gsm8", [], "Did you mean gsm8k"),
        (f"{OWN}plan", [], "Name one of its tasks after an @: plain, with_tools"),
        (f"{OWN}plain", ["+environment_options.args.cout=1"], "no argument 'cout'. Its arguments: count, epochs."),
        (f"{OWN}plain", ["+environment_options.reward=f1"], "the task's scorers are: match, includes."),
    ],
)
def test_bad_input_is_refused(task, flags, message, serve, run):
    assert message in run(task, serve(adder), *flags, status=1)


def test_the_listed_tasks_are_those_that_inspect_registers(gym):
    program = (
        "from inspect_ai._util.registry import registry_find, registry_info;"
        "print(*(registry_info(one).name for one in registry_find(lambda info: info.type == 'task')))"
    )
    registered = subprocess.check_output([VENV / "bin/python", "-c", program], text=True).split()
    listed = re.findall(r'"inspect/([^"]+)"', gym("list", "environments", "--search-dir", VENV, "--json").stdout)
    assert set(listed) == {name.removeprefix("inspect_evals/") for name in registered}
    assert "inspect/gsm8k" in gym("search", "grade school math", "--search-dir", VENV).stdout
