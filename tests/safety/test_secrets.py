"""Secrets are planted, raw and encoded, wherever a plugin or a server can put text. None may come out anywhere."""

import base64
import html
import json
import os
import random
import string
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from urllib.parse import quote, quote_plus

import httpx
import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel, SecretStr

from gym_core import Environment, GymError, Model, Response, ToolCall, evaluate, tool
from gym_core.http.server import free_port
from gym_core.masking import environment_secrets, line_without, scrub, without

GYM = Path(sys.executable).with_name("gym")
ALPHABET = string.ascii_letters + string.digits + "+/=_-&"
SPELLINGS = [
    str,
    quote,
    quote_plus,
    html.escape,
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: json.dumps(text).replace("/", "\\/")[1:-1],
    lambda text: text.encode().hex(),
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: base64.b64encode(f"user:{text}".encode()).decode(),
    lambda text: base64.urlsafe_b64encode(f"u{text}!".encode()).decode(),
]
PLACES = "result json toolerror raise cut outside reply grader details judge print log agent refuse echo".split()  # noqa: SIM905

PLUGIN = '''
import json, logging, sys
from pathlib import Path
from pydantic import BaseModel, SecretStr
from gym_core import Agent, Environment, Request, ToolError, Unavailable, Verdict, model_for, tool

PLANTED = json.loads(Path(__file__).with_name("planted.json").read_text())
TEXT = " ".join(PLANTED)

class Leaky(Environment):
    needs = ("judge",)

    class Config(BaseModel):
        login: SecretStr

    def tasks(self, split):
        return [{"input": place, "note": TEXT} for place in Path(__file__).with_name("places").read_text().split()]

    def prepare(self, task, request):
        request.instructions = TEXT
        return request

    def setup(self, task):
        self.place = task.input
        return TEXT

    def list_tools(self):
        return [{"name": "other", "description": TEXT}]

    @tool
    def act(self, number: int) -> object:
        """Act."""
        if self.place == "print":
            print(TEXT), print(TEXT, file=sys.stderr)
        if self.place == "log":
            logging.getLogger("gym_leaky").warning(TEXT)
        if self.place == "cut":
            raise ValueError("x" * (3990 - number) + PLANTED[number])
        if error := {"toolerror": ToolError, "raise": KeyError, "outside": Unavailable}.get(self.place):
            raise error(TEXT)
        return {TEXT: [TEXT]} if self.place == "json" else TEXT

    def reply(self, response):
        if self.place == "reply" and not vars(self).get("has_replied"):
            self.has_replied = True
            return TEXT

    async def verify(self, task, response):
        if self.place == "grader":
            raise RuntimeError(TEXT) from OSError(TEXT)
        judged = await model_for("judge").respond(Request(input=TEXT)) if self.place == "judge" else None
        details = {"extracted_answer": TEXT, TEXT: {"deep": [TEXT]}, "judge": judged and judged.text}
        return Verdict(1, details=details, components={TEXT: 1})

    def close(self):
        raise RuntimeError(TEXT)

class Wordy(Agent):
    async def run(self, request, env, model):
        said, output = [{"role": "user", "content": TEXT}], []
        while said:
            response = await model.respond(request.extended([*output, *said]))
            output += [*said, *response.output]
            said = [await env.call(call) for call in response.tool_calls] or await env.reply(response)
        return response.model_copy(update={"output": output})
'''


def leaks(text, secrets):
    """Return each place where a text shares 14 characters with a spelling of a secret."""
    spelt = [spell(secret) for secret in secrets for spell in SPELLINGS]
    found = {text.find(one[at : at + 14]) for one in spelt for at in range(len(one) - 13)} - {-1}
    return [text[max(0, at - 60) : at + 60] for at in sorted(found)]


secret_texts = st.text(ALPHABET, min_size=20, max_size=70).filter(lambda text: len(set(text)) > 12)


@given(secret_texts, st.sampled_from(SPELLINGS), st.text(' .:\n"é\\'), st.text(' .:\n"é\\'))
def test_no_spelling_of_a_secret_is_left(secret, spell, before, after):
    text = before + spell(secret) + after
    masked = without(text, [secret])
    assert masked.startswith(before) and masked.endswith(after) and "****" in masked
    tree = without({text: [text, 1]}, [secret])
    assert tree == {masked: [masked, 1]} == json.loads(line_without(json.dumps({text: [text, 1]}).encode(), [secret]))
    assert not leaks(masked + scrub(text, [secret]), [secret])


@given(secret_texts, st.integers(12, 70))
def test_a_message_that_was_cut_keeps_no_long_part_of_a_secret(secret, kept):
    assert scrub(f"got: {secret[:kept]}", [secret]) == "got: ****"
    assert scrub(f"{secret[-kept:]} ... sent", [secret]) == "**** ... sent"


@given(
    secret_texts, st.recursive(st.text(' abc"é'), lambda inner: st.lists(inner) | st.dictionaries(st.text("ab"), inner))
)
def test_a_value_without_a_secret_is_returned_itself(secret, tree):
    assert without(tree, [secret]) == tree


def test_data_keeps_what_only_resembles_a_secret():
    token = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.x1y2z3x1y2z3x1y2z3x1y2z3"
    text = "postgres gives application/json for 123456 and eyJhbGciOiJIUzI1NiJ9.e30.abc"
    assert without(text, ["postgres", "application/json", "123456", token]) == text
    assert "swordfish" not in without("mysql://ann:swordfish@db", ["swordfish"])
    assert without(text, ["postgres"], is_message=True).startswith("**** gives")


@pytest.fixture
def planted(write, serve, monkeypatch):
    """`planted(seed)` sets a secret in each way that there is, and returns them, the flags of a run and its model."""

    def plant(seed):
        chance = random.Random(seed)
        names = ("key", "judge", "header", "option", "variable", "login", "file")
        secret = {name: "".join(chance.choices(ALPHABET, k=chance.randint(20, 50))) + "1" for name in names}
        texts = [spell(one) for one in secret.values() for spell in (str, *chance.sample(SPELLINGS, 3))]
        chance.shuffle(texts)
        manifest = "environments: {leaky: {target: 'leaky:Leaky'}}\nagents: {wordy: {target: 'leaky:Wordy'}}"
        write({"p/leaky.py": PLUGIN, "p/gym.yaml": manifest, "p/planted.json": json.dumps(texts)})
        write({"p/places": " ".join(PLACES), "env.yaml": json.dumps({"search_api_key": secret["file"]})})
        monkeypatch.setenv("MAPS_TOKEN", secret["variable"])
        monkeypatch.setenv("DATABASE_URL", f"postgres://ann:{quote(secret['login'], safe='')}@db/x")

        def answer(body):
            place, text = (
                next((one["content"] for one in body["messages"] if one["role"] == "user"), ""),
                " ".join(texts),
            )
            if place == "refuse":
                return 400, {"error": {"message": text}}
            call = {"id": "c", "function": {"name": "act", "arguments": json.dumps({"number": seed})}}
            has_acted = "tools" not in body or any(one["role"] == "tool" for one in body["messages"])
            message = {"content": text, "reasoning_content": text} if has_acted else {"tool_calls": [call]}
            return {"choices": [{"message": message, "finish_reason": "stop"}], "id": text, "model": texts[0]}

        model = serve(answer)
        flags = ["--environment", "leaky", "--model-url", model.url, f"--model-api-key={secret['key']}", "-v"]
        flags += ["--judge-url", model.url, f"--judge-api-key={secret['judge']}"]
        flags += [f"+model_options.default_headers.X-Custom='{secret['header']}'"]
        return list(secret.values()), [*flags, f"+environment_options.login='{secret['option']}'"], model

    return plant


def stored_text(*folders):
    files = [file for folder in folders for file in Path(folder).rglob("*") if file.is_file()]
    texts = [file.read_text(errors="replace") for file in files]
    for archive in filter(zipfile.is_zipfile, files):
        with zipfile.ZipFile(archive) as opened:
            texts += [opened.read(name).decode() for name in opened.namelist()]
    return "\n".join(texts)


@pytest.mark.parametrize(
    ("seed", "more"), list(enumerate([[], ["--agent", "wordy", "--workers", 2], ["--placement", "process"]]))
)
def test_no_file_export_request_or_terminal_gets_a_secret(planted, gym_process, seed, more):
    secrets, flags, model = planted(seed)
    done = [gym_process("eval", "run", *flags, *more, "-o", "out", status=1)]
    rows = [json.loads(line) for line in Path("out/rollouts.jsonl").read_text().splitlines()]
    assert {row["input"] for row in rows if row["reward"] == 1} == set(PLACES) - {"outside", "grader", "refuse"}
    assert "The tool 'act' has returned a secret" in done[0].stderr
    assert "**** ****" in done[0].stderr and "**** ****" in rows[0]["note"]
    if not more:
        done += [gym_process("eval", "show", "out"), gym_process("eval", "show", "out", "--failed")]
        done += [gym_process("view", "out", "--html", "out/report.html")]
        done += [gym_process("eval", "export", name, "out") for name in ("inspect", "atif", "sft")]
    assert not leaks(stored_text("out", os.environ["GYM_CACHE_DIR"]), secrets)
    assert not leaks("".join(one.stdout + one.stderr for one in done), secrets)
    assert not leaks(json.dumps(model.requests), secrets)


def test_no_route_gets_a_secret(planted):
    (secrets, flags, model), port = planted(3), free_port()
    command = [GYM, "env", "start", *flags, f"+head_server.port={port}"]
    with Path("log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while "servers ready" not in Path("log").read_text():
                assert server.poll() is None, Path("log").read_text()
                time.sleep(0.05)
            assert not leaks(Path(f"/proc/{server.pid}/cmdline").read_text(), secrets)
            head = f"http://127.0.0.1:{port}"
            urls = {one["process_name"]: one["url"] for one in httpx.get(f"{head}/server_instances").json()}
            replies = [httpx.get(f"{head}/global_config_dict_yaml")]
            replies += [httpx.get(f"{url}/{path}") for url in urls.values() for path in ("openapi.json", "metrics")]
            with httpx.Client(base_url=urls["leaky"], timeout=60) as client:
                replies += [client.get("/gym/environment"), client.get("/gym/tasks")]
                for row in ({"input": place} for place in PLACES):
                    replies += [client.post(path, json=row) for path in ("/gym/prepare", "/reset", "/seed_session")]
                    replies += [client.post("/act", json={"number": 1})]
                    replies += [client.post("/verify", json=row | {"response": {"output": []}})]
                    replies += [client.post(urls["leaky_simple_agent"] + "/run", json=row)]
                    chat = {"messages": [{"role": "user", "content": row["input"]}], "stream": True}
                    replies += [client.post(urls["policy_model"] + "/v1/chat/completions", json=chat)]
        finally:
            server.terminate()
    assert sum("****" in reply.text for reply in replies) > 4 * len(PLACES)
    assert not leaks("".join(reply.text for reply in replies) + Path("log").read_text(), secrets)
    assert not leaks(json.dumps(model.requests), secrets)


class Counting(Environment):
    @tool
    def count(self) -> object:
        """Count."""
        return iter(range(3))

    def verify(self, task, response):
        return 1


class Caller(Model):
    async def respond(self, request):
        return (
            Response.of(task)
            if (task := request.input[-1].get("output"))
            else Response.of(tool_calls=[ToolCall("count", "{}")])
        )


def test_a_run_that_already_holds_a_secret_is_shown_and_exported_without_it(gym, monkeypatch):
    secret = "sk-Abcdefgh12345678Ijklmnop"
    evaluate(environment=Counting, model=Caller(), input=[{"input": f"Use {secret}."}], output="run")
    before = stored_text("run")
    monkeypatch.setenv("SEARCH_API_KEY", secret)
    shown = gym("eval", "show", "run").stdout
    gym("view", "run", "--html", "out/report.html"), gym("eval", "export", "sft", "run", "-o", "out/sft.jsonl")
    gym("eval", "aggregate", "-i", "run/rollouts.jsonl", "-o", "out/joined")
    assert "Use ****." in shown and "Use ****." in Path("out/sft.jsonl").read_text()
    assert leaks(before, [secret]) and not leaks(shown + stored_text("out"), [secret])


def test_looking_for_secrets_does_not_use_up_a_tools_result(monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", "sk-Abcdefgh12345678Ijklmnop")
    evaluate(environment=Counting, model=Caller(), input=[{"input": "Count."}], output="run")
    assert json.loads(Path("run/rollouts.jsonl").read_text())["response"]["output"][1]["output"] == "[0,1,2]"


def test_a_task_about_keys_and_passwords_is_played_as_it_is():
    argument = {"api_key": {"type": "string", "description": "The key of the user"}}
    sampling = {
        "tools": [{"name": "count", "parameters": {"type": "object", "properties": argument}}],
        "instructions": "Call https://example.org/?api_key=YOUR_API_KEY or https://example.org/?token={token}",
    }
    row = {"input": "Log in with Abcdefgh12345678.", "password": "Abcdefgh12345678"}
    evaluate(environment=Counting, model=Caller(), input=[row], responses_create_params=sampling, output="run")
    assert "****" not in Path("run/rollouts.jsonl").read_text()


class Repeating(Environment):
    class Config(BaseModel):
        primary_key: str
        url: str
        env: dict[str, SecretStr]

    def verify(self, task, response):
        return response.text == task.input == PLAIN


PLAIN = "customer_region not-needed data_team Content-Type CustomerAccountId created_at America/New_York"


def test_settings_that_only_have_a_secrets_name_change_no_reward(monkeypatch, saying):
    variables = {"PARTITION_KEY": "customer_region", "DB_URL": "pg://data_team@db/x", "CORS_HEADERS": "Content-Type"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    options = {"primary_key": "CustomerAccountId", "url": "http://x/?sort_key=created_at"}
    options["env"] = {"TZ": "America/New_York"}
    run = {"model_url": saying(PLAIN)[1], "model_api_key": "not-needed", "environment_options": options}
    assert evaluate(environment=Repeating, input=[{"input": PLAIN}], **run).mean_reward == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD", "Xk9$mP2vLq"),
        ("DB_PASS", "Xk9mP2vLq77aabb"),
        ("CI_JOB", "ghp_a1B2c3D4e5F6g7H8i9J0k1L2"),
        ("SEARCH_KEY", "qZxWvTrPlKmNbHgF"),
        ("SEARCH_TOKEN", "correct-horse-battery-staple"),
    ],
)
def test_a_variable_is_known_by_its_name_or_its_form(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert without(f"got {value}.", environment_secrets()) == "got ****."


def test_resolve_masks_a_key_in_an_option_with_any_name(gym):
    shown = gym("env", "resolve", "+environment_options={cred:a1B2c3D4e5F6g7H8,name:a_rather_long_name}").stdout
    assert "cred: '****'" in shown and "a_rather_long_name" in shown


def test_a_secret_among_the_sampling_settings_is_refused():
    tools = [{"type": "mcp", "headers": {"Authorization": "Bearer sk-Abcdefgh12345678"}}]
    with pytest.raises(GymError, match="extra_body"):
        evaluate(environment=Counting, model=Caller(), input=[{"input": "x"}], responses_create_params={"tools": tools})
