"""tau2 through `gym eval run`, with scripted servers as the policy, the simulated user and the judge."""

import ast
import collections
import gzip
import itertools
import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

import gym_core
from gym_plugins.benchmarks.tau2.environment import JUDGED_DOMAINS, Tau2

pytestmark = pytest.mark.hosting

CACHE = Path(__file__).parents[3] / "build/hosting-cache"
STOP = "###STOP###"
FIRST_SEED = 626729


@pytest.fixture(scope="session")
def checkout():
    if not (folder := os.environ.get("GYM_TAU2_CHECKOUT")):
        pytest.skip("set GYM_TAU2_CHECKOUT to a checkout of sierra-research/tau2-bench at v1.0.1")
    return Path(folder).absolute()


@pytest.fixture(autouse=True)
def _prefetched(checkout, _isolated, monkeypatch):
    monkeypatch.setenv("GYM_CACHE_DIR", str(CACHE))


@pytest.fixture(scope="session")
def rows(checkout):
    """The benchmark's rows by their ids."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GYM_CACHE_DIR", str(CACHE))
        environment = Tau2(all_tasks=True, checkout=checkout)
        with environment.worker:
            return {row["id"]: row for row in environment.tasks("benchmark")}


def call(name, arguments="{}"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"tool_calls": [{"type": "function", "function": {"name": name, "arguments": text}}]}


def completion(turn, number=0):
    message = {"content": turn} if isinstance(turn, str) else {"content": None, **turn}
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [{"id": f"call_{number}_{index}", **one} for index, one in enumerate(calls)]
    reason = message.pop("finish_reason", "tool_calls" if calls else "stop")
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {"id": "reply", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}


def verdicts(body, met=True):
    assertions = ast.literal_eval(body["messages"][-1]["content"].rpartition("expectedOutcomes:")[2].strip())
    return json.dumps(
        {"results": [{"expectedOutcome": one, "reasoning": "So.", "metExpectation": met} for one in assertions]}
    )


class Scripts:
    """Three servers. A script has the turns of the policy and the user, or is a function of the request that has.

    The user knows its script by a text in its instructions, and names it to the policy in its first words.
    """

    def __init__(self, serve):
        self.by_mark = {}
        self.judgement = verdicts
        self.before_policy = lambda body: None
        self.policy, self.user = serve(self._policy), serve(self._user)
        self.judge = serve(lambda body: completion(self.judgement(body)))

    def add(self, row, policy, user):
        """Return a copy of the row that is played by these turns."""
        mark = f"Script {len(self.by_mark)}."
        self.by_mark[mark] = lambda body: (policy, user)
        scenario = row["task"]["user_scenario"]
        marked = scenario | {"persona": mark + (scenario.get("persona") or "")}
        return row | {"task": row["task"] | {"user_scenario": marked}}

    def _user(self, body):
        index, mark = next(one for one in enumerate(self.by_mark) if one[1] in body["messages"][0]["content"])
        number = sum(one["role"] == "assistant" for one in body["messages"])
        turn = self.by_mark[mark](body)[1][number]
        if turn and not any(one["role"] == "assistant" and not one.get("tool_calls") for one in body["messages"]):
            turn = f"[{index}] {turn}" if isinstance(turn, str) else turn
        return completion(turn, number)

    def _policy(self, body):
        index = int(re.match(r"\[(\d+)\]", body["messages"][2]["content"])[1])
        number = sum(one["role"] == "assistant" for one in body["messages"]) - 1  # tau2 writes the greeting.
        return self.before_policy(body) or completion(list(self.by_mark.values())[index](body)[0][number], number)


@pytest.fixture
def scripts(serve):
    return Scripts(serve)


@pytest.fixture
def run(gym, scripts, checkout):
    """`run(rows, *flags)` returns the stored rollouts, failures included, in the order of the rows."""

    def start(tasks, *flags, benchmark="tau2", repeats=1, status=0):
        if tasks:
            Path("tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tasks))
            flags += ("--input", "tasks.jsonl")
        flags += ("--num-repeats", repeats) if repeats else ()
        flags += ("--model-url", scripts.policy.url, f"+models.user.model_url={scripts.user.url}")
        flags += ("--judge-url", scripts.judge.url) if benchmark.partition("/")[2] in ("", *JUDGED_DOMAINS) else ()
        flags += (f"+environment_options.checkout={checkout}", "--output", "run")
        start.done = gym("eval", "run", "--benchmark", benchmark, *flags, status=status)
        files = [*Path("run").glob("rollouts.jsonl"), *Path("run").glob("*failures.jsonl")]
        stored = [rollout for file in files for rollout in gym_core.read_rollouts(file)]
        return sorted(stored, key=lambda one: (one.task_index, one.rollout_index))

    return start


def solution(task, is_whole=True):
    """Return the turns that carry out a task's reference actions, or all but the last."""
    criteria = task["evaluation_criteria"]
    policy, user = [], ["Hello."]
    if "required_documents" in task:
        policy.append(call("KB_search", {"query": "credit card annual fee"}))
    for action in criteria.get("actions", [])[: None if is_whole else -1]:
        if action["requestor"] == "user":
            policy.append("Please do this yourself.")
            user += [call(action["name"], action["arguments"]), "Done."]
        else:
            policy.append(call(action["name"], action["arguments"]))
    return [*policy, f"That is all. {' '.join(criteria.get('communicate_info', []))}"], [*user, STOP]


def is_judged(row):
    criteria = row["task"]["evaluation_criteria"]
    return "NL_ASSERTION" in criteria["reward_basis"] and bool(criteria.get("nl_assertions"))


def test_the_tasks_are_the_leaderboards_and_two_domains_need_a_judge(rows):
    sizes = collections.Counter(row["domain"] for row in rows.values())
    assert sizes == {"airline": 50, "retail": 114, "telecom": 114, "banking": 97}
    judged = collections.Counter(row["domain"] for row in rows.values() if is_judged(row))
    assert judged == dict(zip(JUDGED_DOMAINS, (40, 1), strict=True))


def recorded_turns(simulation, role):
    turns = []
    for message in simulation["messages"][1:]:
        if message["role"] == role:
            calls = [call(one["name"], one["arguments"])["tool_calls"][0] for one in message["tool_calls"] or ()]
            turns.append({"content": message["content"], "tool_calls": calls} if calls else message["content"])
    return turns


def test_the_recorded_episodes_get_their_published_rewards(run, scripts, shared):
    tasks, expected = [], []
    for domain in ("airline", "retail", "telecom"):
        results = json.loads(gzip.decompress((shared / f"data/tau2/gpt-4.1_{domain}.json.gz").read_bytes()))
        by_id = {task["id"]: task for task in results["tasks"]}  # The authors have since corrected some tasks.
        for one in results["simulations"]:
            policy, user = recorded_turns(one, "assistant"), recorded_turns(one, "user")
            tasks.append(scripts.add({"domain": domain, "task": by_id[one["task_id"]]}, policy, user))
            expected.append((one["reward_info"]["reward"], len(policy)))
    assert [(one.reward, one.steps) for one in run(tasks)] == expected
    metrics = json.loads(next(Path("run").glob("*metrics.json")).read_text())[0]["agent_metrics"]
    means = [metrics[f"{domain}/pass^1/accuracy"] for domain in ("airline", "retail", "telecom")]
    assert means == pytest.approx([50, 85, 45])


def comparable(server):
    """Return a server's requests without the fields that mean nothing to a model, and with no search's duration."""
    found = []
    for body in server.requests:
        body = json.loads(re.sub(r"(retrieval|reranking|total)=\d+ms", r"\1=0ms", json.dumps(body)))
        for message in body["messages"]:
            for one in message.get("tool_calls") or ():
                one.pop("name", None)  # tau2 repeats the function's name here.
        body["messages"] = [{key: one for key, one in message.items() if one} for message in body["messages"]]
        found.append(json.dumps(body | {"model": "m"}, sort_keys=True))
    server.requests.clear()
    return sorted(found)


def test_tau2s_own_runner_sends_the_same_requests_and_gives_the_same_rewards(run, scripts, rows, checkout):
    chosen = [rows[name] for name in ("airline/7", "airline/14", "retail/0", "retail/2")]
    chosen += [rows[f"banking/task_{number}"] for number in ("001", "026", "102")]
    telecom = {row["task"]["user_scenario"]["instructions"]["reason_for_call"]: row for row in rows.values()
               if row["domain"] == "telecom"}  # fmt: skip
    chosen += telecom.values()
    ids = collections.defaultdict(list)
    for row in chosen:
        task, said = row["task"], row["task"]["user_scenario"]["instructions"]
        mark = max((said if isinstance(said, str) else said["reason_for_call"]).splitlines(), key=len).strip()
        if row["domain"] == "retail":
            mark = mark[-120:]
        scripts.by_mark[mark] = lambda body, task=task: solution(task, body["seed"] == FIRST_SEED)
        ids[row["domain"]].append(task["id"])
    assert len(scripts.by_mark) == len(chosen) == 10

    variables = {"PYTHONPATH": f"{checkout}/src", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LOGURU_AUTOINIT": "False"}
    variables |= {"OPENAI_API_KEY": "none", "OPENAI_API_BASE": scripts.judge.url, "PYTHON_DOTENV_DISABLED": "1"}
    urls = {"policy": scripts.policy.url, "user": scripts.user.url}
    command = [Tau2(checkout=checkout).python, Path(__file__).with_name("own_runner.py"), *map(json.dumps, (ids, urls))]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rewards = json.loads(done.stdout.splitlines()[-1])
    servers = (scripts.policy, scripts.user, scripts.judge)
    theirs = [comparable(server) for server in servers]

    rollouts = run(chosen, repeats=2)
    assert [one.reward for one in rollouts] == [reward for row in chosen for reward in rewards[row["id"]]]
    for domain in ids:
        assert {one.reward for one in rollouts if one.task["domain"] == domain} == {0, 1}
    for server, expected in zip(servers, theirs, strict=True):
        assert comparable(server) == expected != []


def test_a_domain_plays_its_own_tasks_four_times_with_no_judge_and_reports_pass_hat_k(run, scripts):
    scripts.by_mark[""] = lambda body: (["I cannot do that." if body["seed"] != FIRST_SEED else ""], ["Hello.", STOP])
    rollouts = run(None, "--limit", 1, benchmark="tau2/airline", repeats=None)
    assert [(one.task["id"], one.reward) for one in rollouts] == [("airline/0", reward) for reward in (0, 1, 1, 1)]
    (metrics,) = json.loads(next(Path("run").glob("*metrics.json")).read_text())
    assert [metrics["agent_metrics"][f"pass^{k}/accuracy"] for k in (1, 2, 3, 4)] == pytest.approx([75, 50, 25, 0])
    assert {"pass^1/accuracy", "pass^4/accuracy"} <= metrics["key_metrics"].keys()


def test_the_environment_holds_the_authors_test_tasks_out_of_training(checkout):
    environment = Tau2(checkout=checkout)
    with environment.worker:
        train, test = ({row["id"] for row in environment.tasks(split)} for split in ("train", "validation"))
    assert (len(train), len(test), train & test) == (30 + 74 + 74, 20 + 40 + 40 + 97, set())


def test_the_policys_mistakes_are_scored(run, scripts, rows):
    mistakes = {
        "agent_error": [
            [""],
            [" \n"],
            [{"content": "", "finish_reason": "length"}],
            [call("calculate", "{")],
            [call("calculate", "[]")],
            [call("calculate", "")],
            [call("calculate", '{"expression": ' + "[" * 600 + "]" * 600 + "}")],
            [call("get_user_details", r'{"user_id": "\ud800"}')],
        ],
        "too_many_errors": [[call("no_such_tool")] * 10],
        "max_steps": [[call("calculate", {"expression": "1"})] * 100],
    }
    tasks = [scripts.add(rows["airline/0"], one, ["Hello.", STOP]) for some in mistakes.values() for one in some]
    outcomes = [(one.reward, one.verdict.details["termination_reason"]) for one in run(tasks)]
    assert outcomes == [(0, reason) for reason, some in mistakes.items() for _ in some]


def test_a_limit_of_the_run_and_a_full_context_are_scored(run, scripts, rows):
    too_long = {"error": {"message": "maximum context length exceeded", "code": "context_length_exceeded"}}
    scripts.before_policy = lambda body: body["messages"][-1]["content"] == "Long." and (400, too_long)
    tasks = [
        scripts.add(rows["airline/0"], ["No."] * 9, ["Hello.", *[said] * 8, STOP]) for said in ("Please.", "Long.")
    ]
    outcomes = [(one.reward, one.stop_reason) for one in run(tasks, "--max-steps", 3)]
    assert outcomes == [(0, "max_steps"), (0, "context_overflow")]


def test_a_broken_user_or_judge_is_a_failure(run, scripts, rows):
    telecom = next(row for row in rows.values() if row["domain"] == "telecom")
    users = [
        [""],
        [{"content": "I would", "finish_reason": "length"}],
        [call("check_status_bar", "{")],
        [call("no_such_tool")] * 10,
        [call("check_status_bar")] * 100,
    ]
    tasks = [scripts.add(telecom, ["Yes?"], ["Hello.", *turns]) for turns in users]
    judges = [lambda body: "Yes.", lambda body: '{"results": []}', lambda body: '{"results": [{}]}']
    judges += [lambda body: f"```json\n{verdicts(body)}\n```", lambda body: verdicts(body, met=False)]
    scripts.judgement = lambda body: judges[int(re.search(r"user: \[(\d+)\]", str(body))[1]) - len(users)](body)
    tasks += [scripts.add(rows["retail/2"], *solution(rows["retail/2"]["task"])) for _ in judges]
    *failed, fenced, unmet = run(tasks, status=None)
    assert [(one.reward, one.failure.type) for one in failed] == [(None, "UserFailed")] * 5 + [
        (None, "JudgeFailed")
    ] * 3
    assert (fenced.reward, unmet.reward, unmet.verdict.components) == (1, 0, {"db": 1, "nl_assertion": 0})
    assert unmet.verdict.details["unmet"] == [
        f"nl_assertion: {one} (So.)" for one in rows["retail/2"]["task"]["evaluation_criteria"]["nl_assertions"]
    ]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_calculate_answers_as_in_tau2_and_refuses_what_would_not_end(run, scripts, rows):
    plain = [
        "(171.5 + 30) * 2 / 3",
        " -2**-2",
        "7 // 2",
        "1**999999999999",
        "2**1023",
        "1/0",
        "2 +",
        "2(3)",
        "()",
        "...",
    ]
    plain += ["(-8)**.5", "007", "", "9**999", "9.**999"]
    huge = ["9**9**9**9", "(9**9999)**9999", "*".join(["9**9999"] * 50)]

    def in_tau2(expression):
        try:
            return str(round(float(eval(expression, {"__builtins__": None}, {})), 2))
        except Exception as error:
            return f"Error: {error}"

    cases = list(itertools.product(("airline/0", "retail/0"), (plain[:8], plain[8:], huge)))
    turns = [[*(call("calculate", {"expression": one}) for one in some), "So."] for _, some in cases]
    rollouts = run(
        [scripts.add(rows[name], one, ["Hello.", STOP]) for (name, _), one in zip(cases, turns, strict=True)]
    )
    for (_, some), rollout in zip(cases, rollouts, strict=True):
        expected = [in_tau2("9**999" if some is huge else one) for one in some]
        assert [item["output"] for item in rollout.response.output if "output" in item] == expected


def workers():
    """Return the processes that run tau2. Each is a fork of the one that keeps it."""
    children = psutil.Process().children(recursive=True)
    return [one for one in children if one.name().startswith("python") and one.parent().cmdline() == one.cmdline()]


def test_many_episodes_share_a_process_that_gets_no_key(run, scripts, rows, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-the-users-own-key-0123456789")
    seen = []
    together = threading.Barrier(24, lambda: seen.extend(one.environ() for one in workers()), timeout=200)
    scripts.before_policy = lambda body: together.wait() and None
    telecom = next(row for row in rows.values() if row["domain"] == "telecom")
    rollouts = run([scripts.add(telecom, ["No."], ["Hello.", STOP])], repeats=24)
    (variables,) = seen
    assert [one.reward for one in rollouts] == [0] * 24
    assert key not in str(variables)


def test_an_episode_whose_worker_is_killed_resumes_without_asking_anything_again(run, scripts, rows):
    row = rows["banking/task_001"]
    policy, user = solution(row["task"])

    def kill_after_the_search(body):
        if len(scripts.policy.requests) == 2:
            workers()[0].send_signal(signal.SIGKILL)

    scripts.before_policy = kill_after_the_search
    tasks = [scripts.add(row, policy, user)]
    run(tasks, status=None)
    assert "The worker of tau2 ended with status 137" in run.done.stderr
    (rollout,) = [one for one in run(tasks, "--resume") if one.verdict]
    assert (rollout.reward, rollout.restarts, len(scripts.user.requests)) == (1, 0, len(user))
    assert sum(len(body["messages"]) == 3 for body in scripts.policy.requests) == 1


def test_sampling_can_be_set_for_each_role(run, scripts, rows):
    options = "+environment_options.sampling.user={temperature: null, reasoning_effort: low}"
    run([scripts.add(rows["airline/0"], ["No."], ["Hello.", STOP])], options, "--temperature", 0.7)
    user, policy = scripts.user.requests[0], scripts.policy.requests[0]
    assert ("temperature" in user, user["reasoning_effort"], policy["temperature"]) == (False, "low", 0.7)


@pytest.mark.parametrize("retrieval", ["full_kb", "golden_retrieval", "no_knowledge"])
def test_banking_without_a_search_tool(run, scripts, rows, retrieval):
    row = rows["banking/task_001"]
    policy, user = solution(row["task"])
    (rollout,) = run([scripts.add(row, policy[1:], user)], f"+environment_options.retrieval={retrieval}")
    assert rollout.reward == 1
    assert "KB_search" not in str(rollout.request.tools)
    assert ("Gold Rewards Card" in str(rollout.request.input)) == (retrieval != "no_knowledge")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": {"id": "1"}}, "not in tau2's format (user_scenario"),
        ({"domain": "retail"}, "this run has only airline"),
        ({}, "needs a judge"),
    ],
)
def test_a_row_that_cannot_be_played_is_refused_before_the_run(run, scripts, rows, change, message):
    run([rows["retail/2"] | {"domain": "airline"} | change], benchmark="tau2/airline", status=None)
    assert run.done.returncode
    assert message in run.done.stderr
    assert not scripts.user.requests
