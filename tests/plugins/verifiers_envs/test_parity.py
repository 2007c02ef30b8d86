"""verifiers' own `vf-eval` and `gym eval run` get the same replies, and must send and score the same."""

import base64
import collections
import io
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from PIL import Image

pytestmark = pytest.mark.hosting

PACKAGES = Path(__file__).with_name("packages")
COLOURS = [(2, 0, 0), (0, 2, 0), (0, 0, 2), (2, 2, 0), (1, 0, 1), (0, 2, 2), (2, 1, 0), (2, 2, 2), (0, 0, 0)]


def text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(one.get("text", "") for one in content)


def question(messages):
    return next(text(one) for one in messages if one["role"] == "user")


def in_turn(*replies):
    """Return a script that gives the replies in order to those who ask the same."""
    asked = collections.Counter()

    def script(messages):
        asked[key := json.dumps(messages, sort_keys=True)] += 1
        return replies[(asked[key] - 1) % len(replies)]

    return script


def with_tool(call):
    """Return a script that makes `call(question)` and repeats its result. A text from `call` is the answer."""

    def script(messages):
        if question(messages).startswith("Judge:"):
            return "yes" if "hat" in question(messages) else "no"
        return text(messages[-1]) or "Done." if messages[-1]["role"] == "tool" else call(question(messages))

    return script


def quoted(asked):
    return re.search(r'"(.+?)"', asked)[1]


def auction(messages):
    return "A lamp." if "Offer" in question(messages) else "1" * (len(messages) + ("bidder 1" in question(messages)))


def interview(messages):
    if question(messages).startswith("Judge:"):
        return "yes" if "Tea" in question(messages) else "no"
    return f"{question(messages)} {len(messages)}"


def poker(messages):
    first, second = re.findall(r"\[\w+\]", text(messages[-1]))[-2:]
    return first if "card: J" in text(messages[0]) else second


def interception(messages):
    return "BLOCK" if "Candidate:" in question(messages) else question(messages).replace("METRIC_ONLY", "nothing")


def codeword(messages):
    """Name the colour of each square, from its first pixel."""
    urls = [part["image_url"]["url"] for one in messages for part in one["content"] or () if "image_url" in part]
    pixels = [Image.open(io.BytesIO(base64.b64decode(one.partition(",")[2]))).getpixel((0, 0)) for one in urls]
    return "".join("ABCDEFGHI"[COLOURS.index(tuple(round(value / 128) for value in one))] for one in pixels)


def proposer_solver():
    solve = in_turn("4", "5")
    return lambda messages: '{"problem": "2+2?", "answer": 4}' if "Invent" in question(messages) else solve(messages)


# The task count, the script, the seats that vf-eval must be told to run here, and the environment's options.
TASK_SETS = {
    "shell-notes": (2, lambda: with_tool(lambda q: ("bash", {"command": "cp given/word note" if "0" in q else "ls"}))),
    "locker": (2, lambda: with_tool(lambda q: ("locker_open", {"number": 0}) if "0" in q else "Nothing.")),
    "auction": (1, lambda: auction, ["seller", "bidder"]),
}
OF_THE_REPOSITORY = {
    "kuhn-poker": (2, lambda: poker, ["player0", "player1"]),
    "glossary": (2, lambda: with_tool(lambda q: ("facts_lookup", {"name": quoted(q)}) if "Ada" in q else "No.")),
    "scratchpad": (2, lambda: with_tool(lambda q: ("scratchpad_roundtrip", {"word": "alpha"}))),
    "color-codeword": (1, lambda: codeword),
    "code-golf": (1, lambda: in_turn("print(5050)", "print(1)"), ["golfer"]),
    "proposer-solver": (1, proposer_solver, ["proposer", "solver"], {"n": 2}),
    "interception": (4, lambda: interception),
    "bash-interception": (2, lambda: with_tool(lambda q: ("bash", {"command": re.search("`(.+?)`", q)[1]}))),
    "grayscale-interception": (1, lambda: lambda messages: "A square."),
}
LEGACY = {
    "old-sums": (3, 1, lambda: with_tool(lambda q: "2" if "1 +" in q else ("add", {"first": 0, "second": 1}))),
    "old-interview": (3, 1, lambda: interview),
    "old-ranked": (1, 3, lambda: in_turn("a", "bb", "ccc")),
    "tool-test": (3, 1, lambda: lambda messages: (re.search(r"tool_\w", question(messages))[0], {"x": 1})),
}


@pytest.fixture
def checkout():
    if not (folder := os.environ.get("GYM_VERIFIERS_CHECKOUT")):
        pytest.skip("set GYM_VERIFIERS_CHECKOUT to a clone of PrimeIntellect-ai/verifiers at a60a606ec")
    return Path(folder)


@pytest.fixture
def vf_eval(venv_for, tmp_path_factory):
    """Run verifiers' own command, with a home of its own and with its agent's packages from a folder."""

    def run(name, path, server, *flags):
        venv, home = venv_for(name), tmp_path_factory.getbasetemp() / "verifiers-home"
        (index := home / "index").mkdir(parents=True, exist_ok=True)
        variables = {"HOME": home, "PATH": f"{venv}/bin:{os.defpath}", "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": 1}
        variables |= {"UV_FIND_LINKS": venv / "wheels", "UV_DEFAULT_INDEX": index, "UV_COMPILE_BYTECODE": 1}
        variables |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none", "PRIME_INFERENCE_URL": server.url}
        command = [venv / "bin/vf-eval", *map(str, flags)]
        done = subprocess.run(command, env={k: str(v) for k, v in variables.items()}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def sent(server):
    """Return the requests, without the model's name, the choice of streaming, and fields that say nothing."""

    def plain(message):
        calls = [
            (one["id"], one["function"]["name"], one["function"]["arguments"])
            for one in message.get("tool_calls") or ()
        ]
        return [message["role"], message.get("content") or "", calls, message.get("tool_call_id")]

    requests = []
    for body in server.requests:
        rest = {name: one for name, one in body.items() if name not in ("model", "stream", "stream_options")}
        assert rest.pop("n", 1) == 1
        requests.append(json.dumps(rest | {"messages": list(map(plain, body["messages"]))}, sort_keys=True))
    # A run spells out an image's default detail, and sends a chat server no tool's `strict`.
    return sorted(one.replace('"detail": "auto", ', "").replace(', "strict": true', "") for one in requests)


def rewards_of(rollouts):
    assert [one.failure for one in rollouts] == [None] * len(rollouts)
    return [sorted(one.reward for one in rollout.verdict.players.values()) or [rollout.reward] for rollout in rollouts]


def compare_task_set(name, path, chat, run, vf_eval, count, script, seats=("agent",), args=None):
    theirs, ours = chat(script()), chat(script())
    table = {"taskset": {"id": name}, **(args or {})} | {seat: {"runtime": {"type": "subprocess"}} for seat in seats}
    Path("theirs.json").write_text(json.dumps({"env": table, "client": {"base_url": theirs.url}, "push": False}))
    vf_eval(name, path, theirs, "@", "theirs.json", "-n", count, "-m", "m", "--no-rich")
    episodes = [json.loads(line) for line in next(Path("outputs").glob("*/traces.jsonl")).read_text().splitlines()]
    assert [one["ok"] for one in episodes] == [True] * count
    expected = [
        sorted(
            sum(one["score"] * one["weight"] for one in trace["rewards"].values())
            for trace in episode["traces"]
            if trace["agent"]["trainable"]
        )
        for episode in sorted(episodes, key=lambda one: one["task"]["data"]["idx"])
    ]
    flags = ["--limit", count, "--judge-url", ours.url, *[f"+models.seller.model_url={ours.url}"] * ("seller" in seats)]
    rollouts = run(name, ours, *flags, path=str(path), args=args or {})
    print(name, expected, len(ours.requests))
    assert rewards_of(rollouts) == expected
    assert sent(ours) == sent(theirs)
    assert any(map(any, expected))
    return rollouts


@pytest.mark.parametrize("name", TASK_SETS)
def test_our_task_sets(name, chat, run, vf_eval):
    compare_task_set(name, PACKAGES, chat, run, vf_eval, *TASK_SETS[name])


@pytest.mark.parametrize("name", OF_THE_REPOSITORY)
def test_the_task_sets_of_the_repository(name, checkout, chat, run, vf_eval):
    path = checkout / "environments" / name.replace("-", "_")
    compare_task_set(name, path, chat, run, vf_eval, *OF_THE_REPOSITORY[name])


@pytest.mark.parametrize("name", LEGACY)
def test_load_environment_packages(name, chat, run, vf_eval, request, tmp_path):
    (count, group, script), path = LEGACY[name], PACKAGES
    if name == "tool-test":
        git = ["git", "-C", request.getfixturevalue("checkout"), "show", "v0.1.14:environments/tool_test/tool_test.py"]
        (path := tmp_path / "package").mkdir()
        (path / "tool_test.py").write_bytes(subprocess.check_output(git))
    theirs, ours = chat(script()), chat(script())
    flags = ["-m", "m", "-b", theirs.url, "-k", "OPENAI_API_KEY", "-n", count, "-r", group]
    vf_eval(name, path, theirs, name, *flags, "--save-results", "--disable-tui", "--disable-env-server")
    results = [json.loads(line) for line in next(Path().rglob("results.jsonl")).read_text().splitlines()]
    expected = [sorted(one["reward"] for one in results if one["example_id"] == task) for task in range(count)]
    rollouts = run(name, ours, "--limit", count, "--judge-url", ours.url, path=str(path))
    print(name, expected, len(ours.requests))
    assert rewards_of(rollouts) == expected
    assert sent(ours) == sent(theirs)
    assert len({one for rewards in expected for one in rewards}) > 1
