"""What a stdio server can reach by default."""

import asyncio
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

pytest.importorskip("mcp")

from gym_core import GymError, Task
from gym_core.testing import call
from gym_mcp.options import Server
from gym_mcp.questions import Questions

SERVER = Path(__file__).with_name("shell_server.py").read_text()


@pytest.fixture
def use(play, write):
    """`use(*calls, **options)` plays an episode with server.py, which lies beside the run's files."""
    Path("server.py").write_text(SERVER)
    write({"env.yaml": "colour: teal", "tasks.jsonl": "teal", "stock.json": "37"})

    def run(*calls, **options):
        options = {"command": "python server.py", **options}
        return play("mcp", *calls, "done", task={"input": "Go.", "answer": "done"}, environment_options=options)

    return run


def outputs(rollout):
    return [item["output"] for item in rollout.response.output if item["type"] == "function_call_output"]


@pytest.mark.parametrize("command", ["python server.py", "python -m server"])
def test_the_model_reaches_no_file_variable_or_server_of_the_run(use, monkeypatch, serve, command):
    monkeypatch.setenv("COLOUR", "teal")
    connect = f"import socket; print(socket.socket().connect_ex(('127.0.0.1', {serve(dict).server_port})) == 0)"
    lines = ("cat env.yaml tasks.jsonl", "ls *.*; echo $COLOUR $GIVEN", f'python3 -c "{connect}"')
    rollout = use(*(call("shell", line=line) for line in lines), command=command, env={"GIVEN": "yes"})
    assert (rollout.reward, outputs(rollout)[1:]) == (1, ["server.py\nstock.json\nyes", "False"])
    assert "teal" not in outputs(rollout)[0]


def test_the_opt_out_gives_it_the_users_rights(use):
    assert outputs(use(call("shell", line="cat env.yaml"), sandbox=False)) == ["colour: teal"]


def test_the_server_gets_the_data_that_its_code_or_its_variables_name(use, write):
    write({"corpus/a.txt": "a", "results/rollouts.jsonl": "teal", "shop.db": "b"})
    Path("server.py").write_text(SERVER + 'print(Path("corpus"), {"results": 1}, file=sys.stderr)')
    rollout = use(
        call("read_stock"), call("shell", line="cat corpus/* $DATA; ls -d res*; true"), env={"DATA": "shop.db"}
    )
    assert outputs(rollout)[0] == "37" and outputs(rollout)[1].startswith("abls: cannot access")


def test_data_that_may_hold_answers_stops_the_run_until_it_is_shown(use):
    Path("server.py").write_text(SERVER.replace("stock.json", "tasks.jsonl"))
    with pytest.raises(GymError, match=r"names .*tasks\.jsonl.*sandbox\.host_paths"):
        use(call("read_stock"))
    assert outputs(use(call("read_stock"), sandbox={"host_paths": ["tasks.jsonl"]})) == ["teal"]


def test_a_crash_that_the_sdk_does_not_describe_is_counted(use):
    rollout = use(call("shell", line="echo Error executing tool shell; false"))
    assert [one.type for one in rollout.tool_errors] == ["ToolFailed"]


def test_a_write_that_the_sandbox_refuses_is_counted_and_scored(use):
    rollout = use(call("shell", line="echo 1 > server.py"))
    assert (rollout.reward, [one.type for one in rollout.tool_errors]) == (1, ["ToolFailed"])


def test_each_episode_has_its_own_copy_of_the_data_that_the_command_names(use, write):
    write({"notes/a.txt": "a"})
    line = "echo 8 >> stock.json; echo b >> notes/a.txt; cat stock.json notes/a.txt"
    assert outputs(use(call("shell", line=line), command="python server.py --db=stock.json notes")) == ["378\nab"]
    assert Path("stock.json").read_text() + Path("notes/a.txt").read_text() == "37a"


@pytest.mark.parametrize("word", [".", "env.yaml", "tasks.jsonl"])
def test_a_command_that_names_keys_or_answers_stops_the_run(use, word):
    with pytest.raises(GymError, match=r"server names .* \+environment_options.sandbox=false"):
        use(command=["python", "server.py", word])


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("npx"), reason="needs Node.js")
@pytest.mark.parametrize("command", ["node start.js", "npx --offline start"])
def test_a_node_server_finds_its_modules(use, write, command):
    start = "require('child_process').spawnSync('python3', ['server.py'], {stdio: 'inherit'})"
    write({"start.js": "require('./lib/start')", "lib/start.js": "require('start')", "package.json": "{}"})
    write({"node_modules/start/index.js": f"#!/usr/bin/env node\n{start}"})
    Path("node_modules/start/index.js").chmod(0o755)
    Path("node_modules/.bin").mkdir()
    Path("node_modules/.bin/start").symlink_to("../start/index.js")
    rollout = use(call("shell", line="echo 1"), command=f"{command} server.py", sandbox={"network": False})
    assert outputs(rollout) == ["1"]


def test_a_long_result_arrives_whole(use):
    assert outputs(use(call("shell", line="printf %090000d 0"))) == ["0" * 90_000]


@pytest.mark.parametrize(
    ("options", "network"),
    [
        ({"command": "python server.py"}, False),
        ({"command": "npx -y server"}, True),
        ({"command": "/opt/uvx server"}, True),
        ({"command": "npx server", "sandbox": {"network": False}}, False),
    ],
)
def test_only_a_command_that_downloads_its_server_has_a_network_by_default(options, network):
    assert Server(**options).sandboxed("sandbox").options.network == network


def test_a_cancelled_setup_and_a_cancelled_close_leave_no_process():
    seconds = str(uuid.uuid4().int)[:8]

    async def until(is_running):
        async with asyncio.timeout(120):
            while is_running != (f"\nsleep {seconds}" in subprocess.getoutput("ps -e -o args")):
                await asyncio.sleep(0.05)

    async def episode():
        environment = Questions(command=["sh", "-c", f"trap '' TERM; sleep {seconds} & wait"])
        starting = asyncio.create_task(environment.setup(Task()))
        await until(is_running=True)
        starting.cancel()
        closing = asyncio.create_task(environment.close())
        await asyncio.sleep(0.1)
        closing.cancel()
        await until(is_running=False)

    asyncio.run(episode())
