"""NeMo Gym's tutorials on building an environment, followed with our `gym`. Their code is read from its own pages."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.peer

CHECKOUT = Path(__file__).resolve().parents[2] / "build/nemo_gym-0.7.0"
PAGES = CHECKOUT / "fern/versions/v0.7.0/pages/environment-tutorials"
SERVER = Path("resources_servers/my_weather_tool")
SUFFIXES = {"python": ".py", "json": ".jsonl", "yaml": ".yaml", "text": ".txt", "markdown": ".md"}


def blocks(page):
    """Yield each code block before the page's summary: its language, the file that its prose names, and its text."""
    text = (PAGES / page).read_text(encoding="utf-8").partition("\n## Summary")[0]
    for prose, language, code in re.findall(r"(.*?)^```(\w+)\n(.*?)^```$", text, re.S | re.M):
        section = re.split(r"^#+ ", prose, flags=re.M)[-1]
        named = [one for one in re.findall(r"`([\w/.]+)`", section) if one.endswith(SUFFIXES.get(language, ()))]
        yield language, named[-1] if named else None, code


def terminal(script, *programs):
    """Start a script in a new terminal, in which `gym` is ours."""
    path = os.pathsep.join([*map(str, programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": os.environ | {"PATH": path}}
    return subprocess.Popen(["bash", "-ec", script], **options)


def output_of(script, *programs, attempts=1):
    output, _ = (process := terminal(script, *programs)).communicate()
    if attempts > 1 and "attached to a different loop" in output:
        return output_of(script, *programs, attempts=attempts - 1)
    assert process.returncode == 0, output
    return output


@pytest.fixture
def forecaster(serve):
    """A Responses API that asks for the weather once, unless the question is about Boston."""

    def answer(body):
        asked = json.dumps(body["input"])
        item = {"type": "function_call", "call_id": "c1", "name": "get_weather", "arguments": '{"city": "Oslo"}'}
        if "function_call_output" in asked or "Boston" in asked:
            text = {"type": "output_text", "text": "Take a coat.", "annotations": []}
            item = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [text]}
        usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        return {"id": "r1", "model": body["model"], "status": "completed", "output": [item], "usage": usage}

    return serve(answer)


@pytest.mark.parametrize("root", ["", "nemo_gym-0.5.1"])
def test_a_new_server_passes_its_own_tests(gym, root):
    """The prefetch also builds the venvs that the tests below use, where they have no network."""
    chosen = ["--resources-server", "my_server", *(["--search-dir", CHECKOUT.with_name(root)] if root else [])]
    gym("env", "init", *chosen)
    gym("env", "prefetch", *chosen)
    done = gym("env", "test", *chosen)
    assert "tasks       ok" in done.stdout and "pytest      ok" in done.stdout and "Building" not in done.stderr
    app = Path("resources_servers/my_server/app.py")
    app.write_text(app.read_text().replace("== str(body.count)", "!= ''"))
    assert "pytest      FAILED" in gym("env", "test", *chosen, status=1).stdout


@pytest.mark.offline
def test_a_new_server_plays_its_tasks(gym, serve, rows):
    def answer(body):
        last = body["messages"][-1]
        function = {"name": "spell", "arguments": '{"word": "possessive"}'}
        message = {"content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]}
        if last["role"] == "tool":
            message = {"content": str(json.loads(last["content"])["letters"].count("s"))}
        return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": "stop"}]}

    gym("+entrypoint=resources_servers/my_server", program="ng_init_resources_server")
    gym("eval", "run", "--resources-server", "my_server", "--model-url", serve(answer).url, "-o", "out.jsonl")
    assert [row["reward"] for row in rows("out.jsonl")] == [1, 0, 0, 0, 0]


@pytest.mark.offline
def test_the_single_step_tutorial(forecaster, rows):
    page = list(blocks("single-step-environment.mdx"))
    commands = [code for language, _, code in page if language == "bash"]
    init, test, detailed_test, start, _export_a_key, client, collect = commands
    output_of(init)
    tree = next(code for _, _, code in page if code.startswith(f"{SERVER}/\n"))
    assert set(re.findall(r"\+-- ([\w.]+)", tree)) <= {path.name for path in SERVER.rglob("*")}

    files = {name: code for _, name, code in page if name}
    # The reader's own key and model server take the place of OpenAI's.
    settings = re.sub(r"https://\S+", forecaster.url, files.pop("env.yaml")).replace("???", "sk-of-the-reader")
    assert len(files) == 7
    for name, code in files.items():
        path = Path(name) if "/" in name else SERVER / name
        assert path.is_file()
        path.write_text(code, encoding="utf-8")
    assert "pytest      ok" in output_of(test)
    assert "test_get_weather PASSED" in output_of(detailed_test)

    Path("env.yaml").write_text(settings)
    script = Path(client.split()[-1])
    script.parent.mkdir(parents=True)
    script.write_text((CHECKOUT / script).read_text().replace("example_single_tool_call", SERVER.name))
    servers = terminal(f"exec {start}")
    try:
        assert any("servers ready!" in line for line in servers.stdout)
        # That client reads the body in a second event loop, which fails if the body arrives after the headers.
        assert "Oslo is cold." in output_of(client, (SERVER / ".venv/bin").absolute(), attempts=10)
        output_of(collect)
    finally:
        servers.terminate()
        servers.communicate()
    played = rows(SERVER / "data/example_rollouts.jsonl")
    assert [row["reward"] for row in played] == [1, 1, 1, 0, 1]
    assert "The weather in Oslo is cold." in played[0]["response"]["output"][1]["output"]


EMAIL = {"email_id": "00000057", "body": "Thanks."}
LATER_PAGES = {
    "multi-step-environment.mdx": (
        {"id": 0, "expected_synonyms": ["A"], "expected_synonym_values": [65], "minefield_label": "B"}
        | {"minefield_label_value": 66},
        'CALL get_synonym_value {"synonym": "A"} CALL extract_synonym_values {"synonym_values": [65]}',
        '"synonym_value":65',
    ),
    "stateful-environment.mdx": (
        {"initial_count": 10, "expected_count": 17},
        'CALL increment_counter {"count": 7} CALL get_counter_value {}',
        '"count":17',
    ),
    "real-world-environment/resources-server-implementation.mdx": (
        {"ground_truth": [{"name": "email_reply_email", "arguments": json.dumps(EMAIL)}]}
        | {"id": 0, "category": "email", "environment_name": "office"},
        f"CALL email_reply_email {json.dumps(EMAIL)}",
        "replied",
    ),
}
"""For each page: a task's fields, the calls that solve it, and a part of what those calls return."""


@pytest.mark.offline
@pytest.mark.parametrize("page", LATER_PAGES)
def test_a_later_tutorials_server_in_a_new_folder(gym, obedient, rows, page):
    """These pages give only an `app.py`, and leave the other steps to the first tutorial."""
    fields, calls, observation = LATER_PAGES[page]
    gym("env", "init", "--resources-server", "mine")
    app = next(code for language, _, code in blocks(page) if language == "python")
    Path("resources_servers/mine/app.py").write_text(app, encoding="utf-8")
    tools = [{"type": "function", "name": name, "parameters": {}} for name in re.findall(r"CALL (\w+)", calls)]
    tasks = [{"responses_create_params": {"input": one, "tools": tools}, **fields} for one in (calls, "SAY No.")]
    Path("resources_servers/mine/data/example.jsonl").write_text("".join(json.dumps(one) + "\n" for one in tasks))
    gym("eval", "run", "--resources-server", "mine", "--model-url", obedient.url, "-o", "out.jsonl")
    solved, refused = rows("out.jsonl")
    assert (solved["reward"], refused["reward"]) == (1, 0)
    assert observation in "".join(item.get("output", "") for item in solved["response"]["output"])
