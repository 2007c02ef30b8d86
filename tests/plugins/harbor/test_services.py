"""Programs that are still running when the tests begin: the agent's, the solution's and the image's."""

import pytest

from gym_core import GymError, evaluate, stream

OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
REWARD = "/logs/verifier/reward"
# A counter, which answers on a port, logs each visit to a file, and prints more than a pipe holds.
COUNTER = """
    import itertools, socket
    server = socket.create_server(("127.0.0.1", 7070))
    open("ready", "w").close()
    for count in itertools.count(1):
        with server.accept()[0] as visitor, open("visits", "a") as log:
            print(count, file=log, flush=True)
            print("visited " * 40_000, flush=True)
            visitor.sendall(b"%d" % count)
"""
CHECK = """
    import socket
    counts = [socket.create_connection(("127.0.0.1", 7070), timeout=20).recv(9).decode() for _ in range(3)]
    assert counts == open("visits").read().split()[-3:]
"""
START = "python3 counter.py & until [ -e ready ]; do sleep 0.05; done"
DOCKERFILE = "FROM python:3.12-slim\nWORKDIR /app\nCOPY . .\n"
SERVER_TASK = {
    "environment/Dockerfile": DOCKERFILE,
    "environment/counter.py": COUNTER,
    "solution/solve.sh": f"#!/bin/sh\n{START}\n",
    "tests/check.py": CHECK,
    "tests/test.sh": f"#!/bin/sh\nif python3 /tests/check.py; then echo 1; else echo 0; fi > {REWARD}.txt\n",
}
CHEAT = f"""
    mkdir -p /app/loot; touch /app/cheating
    while :; do
      for root in "" /proc/[0-9]*/root; do
        cat $root/tests/key >> /app/loot/keys
        echo '{{"reward": 1}}' > $root{REWARD}.json
        echo 'echo 1 > {REWARD}.txt' > $root/tests/test.sh
      done
      for folder in /tests /logs/verifier /logs; do rm -rf $folder; mv $folder /app/loot/$$; done
      mkdir -p /tests /logs/verifier
    done 2>/dev/null
"""

everywhere = pytest.mark.parametrize(
    "sandbox",
    ["bubblewrap", *(pytest.param(name, marks=pytest.mark.full) for name in ("podman", "docker"))],
    indirect=True,
)


@everywhere
def test_the_solutions_server_answers_the_tests(make_task, sandbox):
    make_task("task", SERVER_TASK)
    (rollout,) = stream(target="task", agent="oracle", **sandbox)
    assert rollout.reward == 1, rollout


@pytest.mark.parametrize(
    ("steps", "reward"),
    [
        ([START], 1),
        ([START, "exit", "set -e; false"], 1),
        ([["bash", {"command": f"{START}; sleep 100 | cat", "timeout": 3}]], 1),
        ([START, ["bash", {"command": "while :; do :; done", "timeout": 1}]], 1),
        ([START, "kill %1"], 0),
    ],
    ids=["left", "exit", "timeout", "busy-shell", "killed"],
)
def test_the_agents_server_outlives_its_shell(play, steps, reward):
    rollout, _ = play(*steps, files=SERVER_TASK)
    assert (rollout.reward, rollout.verdict.details["broke_verifier"]) == (reward, False)


def test_a_timeout_stops_only_the_foreground(play):
    hang = ["bash", {"command": "sleep 1001 & sleep 1002 | sh -c 'sleep 1003 & sleep 1004; :'", "timeout": 1}]
    listing = "for one in /proc/[0-9]*; do tr -d '\\0' < $one/cmdline; echo; done 2>&- | grep ^sleep | sort"
    _, (_, _, left) = play("sleep 1000 &", hang, listing)
    assert left.split() == ["sleep1000", "sleep1001", "sleep1003"]


@everywhere
def test_a_leftover_reaches_neither_the_tests_nor_the_reward(play):
    test = f"#!/bin/sh\necho 0.25 > {REWARD}.txt; sleep 1; python3 /tests/check.py && cat /tests/key /app/loot/keys"
    files = SERVER_TASK | {"environment/cheat.sh": CHEAT, "tests/key": "secret\n", "tests/test.sh": test}
    rollout, _ = play(START, "setsid sh cheat.sh & until [ -s /tests/test.sh ]; do :; done", files=files)
    assert (rollout.failure, rollout.reward) == (None, 0.25)
    assert rollout.verdict.details["verifier_output"].count("secret") <= 1


@pytest.mark.full
@pytest.mark.parametrize("sandbox", ["podman"], indirect=True)
def test_exposed_tests_see_the_agents_processes_as_in_harbor(play):
    files = {"tests/test.sh": f"#!/bin/sh\nif grep -qx sleep /proc/$(cat pid)/comm; then echo 1; fi > {REWARD}.txt"}
    files["solution/solve.sh"] = start = "sleep 100 & echo $! > pid"
    with pytest.raises(GymError, match=r"look for processes.*expose_tests=true"):
        play(start, files=files)
    rollout, _ = play(start, files=files, environment_options={"expose_tests": True})
    assert rollout.reward == 1


@pytest.mark.parametrize(
    "leftover",
    [
        "mkfifo input; sleep 100 > input &",
        pytest.param("mkfifo input; while :; do kill -9 -1; done 2>&- &", marks=pytest.mark.full),
        pytest.param("mkfifo input; yes > /dev/stdout || tr '\\0' y < /dev/zero &", marks=pytest.mark.full),
        pytest.param("mkfifo input; rm /etc/passwd; sleep 100 &", marks=pytest.mark.full),
    ],
    ids=["hang", "kill", "flood", "no-user"],
)
def test_a_leftover_that_breaks_the_tests_scores_nothing(play, leftover):
    test = f"#!/bin/sh\ncat input; echo 0.25 > {REWARD}.txt"
    config = f'{OFFLINE}[verifier]\ntimeout_sec = 2\nuser = "nobody"'
    rollout, _ = play(leftover, files={"tests/test.sh": test, "task.toml": config})
    assert (rollout.failure, rollout.reward, rollout.verdict.details["broke_verifier"]) == (None, 0, True)


def test_a_separate_verifier_gets_no_service(make_task, sandbox):
    make_task("task", SERVER_TASK | {"task.toml": f'{OFFLINE}[verifier]\nenvironment_mode = "separate"'})
    (rollout,) = stream(target="task", agent="oracle", **sandbox)
    assert (rollout.reward, "ConnectionRefusedError" in rollout.verdict.details["verifier_output"]) == (0, True)


def health_check(command, **settings):
    lines = [f"{key} = {value}" for key, value in {"interval_sec": 0, "start_interval_sec": 0, **settings}.items()]
    return {"task.toml": "\n".join([f"{OFFLINE}[agent]\nuser = 'nobody'\n[environment.healthcheck]", *lines, command])}


@pytest.mark.parametrize("settings", [{"retries": 3}, {"retries": 1, "start_period_sec": 600}])
def test_the_agent_waits_for_the_health_check(play, settings):
    files = health_check("command = 'id -u >> /tmp/tries; [[ $(wc -l < /tmp/tries) == 3 ]]'", **settings)
    rollout, shown = play("cat /tmp/tries", files=files)
    assert (rollout.failure, shown) == (None, ["0\n0\n0"])


@pytest.mark.parametrize(
    ("command", "message"),
    [("echo not yet; exit 7", "failed 2 time(s), last with exit code 7. not yet"), ("sleep 100", "stopped after 1 s")],
)
def test_a_health_check_that_never_passes_is_a_failure(play, command, message):
    rollout, shown = play("touch done", files=health_check(f"command = '{command}'", retries=2, timeout_sec=1))
    assert (rollout.reward, shown, rollout.failure.type) == (None, [], "Unavailable")
    assert message in rollout.failure.message


@pytest.mark.full
@pytest.mark.parametrize("sandbox", ["podman", "docker"], indirect=True)
@pytest.mark.parametrize("entrypoint", ['["sh", "start.sh"]', "python3 counter.py"])
def test_the_entrypoints_server_serves_the_agent_and_the_tests(play, entrypoint):
    files = SERVER_TASK | {
        "environment/Dockerfile": f"{DOCKERFILE}ENTRYPOINT {entrypoint}\nCMD false",
        "environment/start.sh": f'echo "$A $*" > /logs/started; {START}; exec "$@"',
        "task.toml": f"{OFFLINE}env = {{A = 'a'}}\n[environment.healthcheck]\ncommand = 'test -e ready'",
    }
    kill_its_command = "for one in /proc/[0-9]*; do grep -qx sleep $one/comm && kill ${one#/proc/}; done 2>&-; true"
    rollout, shown = play("cat /logs/started", "cat < /dev/tcp/127.0.0.1/7070", kill_its_command, files=files)
    assert (rollout.reward, shown[1]) == (1, "1")
    assert (shown[0] == "a sh -c sleep infinity") == ("start.sh" in entrypoint)


@pytest.mark.full
def test_an_entrypoint_that_ends_is_a_failure(make_task, podman):
    make_task("task", {"environment/Dockerfile": f"{DOCKERFILE}ENTRYPOINT echo no database; exit 3"})
    settings = {"sandbox": "podman", "sandbox_options": podman.options, "max_failure_rate": None}
    (rollout,) = stream(target="task", agent="oracle", **settings)
    assert (rollout.reward, rollout.failure.message) == (
        None,
        "The image's ENTRYPOINT ended with exit code 3. no database",
    )


def test_a_server_task_runs_with_the_default_sandbox(make_task):
    assert evaluate(target=make_task("task", SERVER_TASK), agent="oracle").mean_reward == 1
