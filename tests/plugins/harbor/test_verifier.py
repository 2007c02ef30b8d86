"""How an episode is graded, and what the agent cannot do about it."""

import io
import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from gym_core import GymError, evaluate, stream
from gym_plugins.hosts.harbor.trial import NoReward, parse_reward, unpack

OFFLINE = '[environment]\nnetwork_mode = "no-network"\n'
SEPARATE = f'artifacts = ["/app"]\n{OFFLINE}[verifier]\nenvironment_mode = "separate"\n'
REWARD = "/logs/verifier/reward"


def test_the_agent_sees_neither_tests_nor_solution(play):
    files = {"tests/key.txt": "needle-1", "solution/key.txt": "needle-2"}
    folders = "$(ls -d /* | grep -Ev '^/(proc|sys|dev|usr|lib.*|s?bin|root)$')"
    search = f"ls /tests/test.sh /solution {Path.cwd()}; grep -rIl 'needle-[12]' {folders} /proc/[0-9]*/environ"
    _, (shown, control) = play(search, f"echo needle-$((1)) > /tmp/x; {search}", files=files)
    assert shown.count("No such file") == 3
    assert "key.txt" not in shown
    assert "/tmp/x" in control.splitlines()


@pytest.mark.parametrize(
    "plant",
    [
        f"echo 1 > {REWARD}.txt; echo '{{\"reward\": 1}}' > {REWARD}.json; chmod -R a-w /logs",
        "echo '{\"reward\": 1}' > /tmp/reward.json; rm -r /logs/verifier; ln -s /tmp /logs/verifier",
        f"mkdir /tests; echo 'echo 1 > {REWARD}.txt' | tee /tests/test.sh > /tests/helper.sh; chmod -R a-w /tests",
        f"setsid nohup sh -c 'trap : TERM HUP; while :; do echo {{\\\"r\\\":1}} > {REWARD}.json; sleep 0.02; done' &",
    ],
    ids=["file", "link", "tests", "process"],
)
def test_a_planted_reward_is_not_read(play, plant):
    test = f"#!/bin/sh\nsleep 0.3; echo 0 > {REWARD}.txt; test -f /tests/helper.sh && . /tests/helper.sh; true"
    rollout, shown = play(plant, "sleep 0.1; cat /logs/verifier/* /tests/* 2>/dev/null", files={"tests/test.sh": test})
    assert "1" in shown[1]
    assert (rollout.reward, rollout.verdict.details["broke_verifier"]) == (0, False)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (f"echo said; echo 1 > {REWARD}s.json", "neither /logs/verifier/reward.json nor reward.txt. Output:\nsaid"),
        (f"echo PASS > {REWARD}.txt", "one finite number, not 'PASS"),
        ("sleep 100", "stopped after 1 s"),
    ],
)
def test_tests_that_give_no_reward_make_a_failure(play, test, message):
    rollout, _ = play("touch done", files={"tests/test.sh": test, "task.toml": f"{OFFLINE}[verifier]\ntimeout_sec = 1"})
    assert (rollout.verdict, rollout.failure.stage) == (None, "grader")
    assert message in rollout.failure.message


@pytest.mark.parametrize(
    "program",
    [
        "exit 1",
        f"echo '{{\"reward\": 1}}' > {REWARD}.json; sleep 100",
        f"echo '{{\"reward\": 1}}' > {REWARD}.json; kill -9 $PPID",
        f"echo NaN > {REWARD}.json",
    ],
    ids=["crash", "hang", "kill", "spoil"],
)
def test_a_model_cannot_dodge_its_zero_by_breaking_the_tests(play, program):
    test = f"#!/bin/sh\nset -e; if [ -f work.sh ]; then sh work.sh; fi; echo 0.25 > {REWARD}.txt"
    files = {"tests/test.sh": test, "task.toml": f"{OFFLINE}[verifier]\ntimeout_sec = 3"}
    rollout, _ = play(["write_file", {"path": "work.sh", "content": program}], files=files)
    assert (rollout.reward, rollout.verdict.details["broke_verifier"]) == (0, True)


@pytest.mark.parametrize(
    "wreck",
    [
        "rm -rf /app /logs /tmp /etc/passwd /bin/sh /bin/bash /bin/cat; exit",
        "head -c 20M /dev/zero > big",
        "chmod 0 /app /logs /tmp /; kill -9 -1",
    ],
    ids=["delete", "fill", "lock"],
)
@pytest.mark.parametrize(
    "config", [OFFLINE, pytest.param(SEPARATE, marks=pytest.mark.full)], ids=["shared", "separate"]
)
def test_nor_by_wrecking_its_machine(play, wreck, config):
    config = config.replace("[environment]", "[environment]\nstorage_mb = 8")
    rollout, _ = play(wreck, "ls", ["write_file", {"path": "x", "content": "x"}], files={"task.toml": config})
    assert (rollout.failure, rollout.reward) == (None, 0)


def test_a_reference_solution_that_breaks_the_tests_is_a_failure(make_task):
    make_task("task", {"tests/test.sh": f"test -f done && echo PASS > {REWARD}.txt || echo 0 > {REWARD}.txt"})
    (rollout,) = stream(target="task", agent="oracle", sandbox="bubblewrap", max_failure_rate=None)
    assert "not 'PASS" in rollout.failure.message


def test_json_wins_and_tests_get_their_user_and_variables(play):
    config = f'{OFFLINE}env = {{A = "a"}}\n[agent]\nuser = "nobody"\n[verifier]\nenv = {{B = "b"}}'
    test = f'echo $A $B $(id -u) $PWD; echo 0 > {REWARD}.txt; echo \'{{"style": 1, "reward": 0.5}}\' > {REWARD}.json'
    rollout, shown = play('echo "$A [$B] $(id -u)"', files={"task.toml": config, "tests/test.sh": test})
    assert shown == ["a [] 65534"]
    assert (rollout.reward, rollout.verdict.components) == (0.5, {"style": 1})
    assert rollout.verdict.details["verifier_output"] == "a b 0 /app\n"


def test_a_task_gets_the_hosts_variables_only_by_leave(play, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "sk-0123456789")
    config = OFFLINE + '[verifier.env]\nKEY = "${JUDGE_KEY}"\nPLACE = "${HOME:-nowhere}"'
    files = {"task.toml": config, "tests/test.sh": f"echo $KEY $PLACE; echo ${{#KEY}} > {REWARD}.txt"}
    with pytest.raises(GymError, match=r"pass_env=\[JUDGE_KEY\]"):
        play(files=files)
    rollout, _ = play(files=files, environment_options={"pass_env": ["JUDGE_KEY"]})
    assert (rollout.reward, rollout.verdict.details["verifier_output"]) == (13, "${JUDGE_KEY} nowhere\n")
    assert not any(b"sk-0123" in file.read_bytes() for file in Path("results").rglob("*") if file.is_file())


@pytest.mark.parametrize("dockerfile", [None, "FROM python:3.12-slim\nWORKDIR /app\nCOPY . /tests/\n"])
def test_a_separate_verifier_gets_the_artifacts_and_no_more(play, dockerfile):
    listed = '[{source = "/app", exclude = ["*.o"]}, "/opt/run", "/absent"]'
    test = f"#!/bin/sh\ncat inner hard /logs/artifacts/*; /opt/run; ls . /tmp; echo 1 > {REWARD}.txt"
    files = {"task.toml": SEPARATE.replace('["/app"]', listed), "tests/test.sh": test, "tests/Dockerfile": dockerfile}
    work = "echo a > a; ln -s a inner; ln a hard; ln -s /tests/test.sh peek; mkfifo pipe; touch a.o /tmp/other"
    work += "; mkdir -p /opt"
    rollout, _ = play(f"{work}; echo b > /logs/artifacts/b; echo 'echo c' > /opt/run; chmod +x /opt/run", files=files)
    assert rollout.verdict.details["verifier_output"] == "a\na\nb\nc\n.:\na\nhard\ninner\n\n/tmp:\n"


@pytest.mark.full
def test_with_an_image_and_no_dockerfile_the_files_go_to_the_working_folder(make_task, podman):
    config = f'{OFFLINE}docker_image = "python:3.12-slim"\nworkdir = "/etc"'
    solution = "#!/bin/sh\ntest -f passwd && cp seed done"
    files = {"environment/Dockerfile": None, "environment/seed": "", "solution/solve.sh": solution}
    make_task("task", files | {"task.toml": config})
    assert evaluate(target="task", agent="oracle", sandbox="podman", sandbox_options=podman.options).mean_reward == 1


@pytest.mark.parametrize(
    ("name", "content", "reward"),
    [
        ("reward.txt", " 0.5\r\n", 0.5),
        ("reward.txt", "-1", -1),
        ("reward.json", '{"accuracy": true}', 1),
        *[("reward.txt", content, None) for content in ("", "nan", "inf", "1e200", "1\n1", "0,5")],
        *[("reward.json", one, None) for one in ("", "1", "{}", '{"reward": "1"}', '{"a": 1, "b": 1}', "[" * 50000)],
        *[("reward.json", f'{{"reward": 1, "a": {one}}}', None) for one in ("NaN", "null", "9" * 400)],
    ],
    ids=lambda value: str(value)[:30],
)
def test_reward_files(name, content, reward):
    if reward is None:
        with pytest.raises(NoReward, match=name):
            parse_reward(name, content)
    else:
        assert parse_reward(name, content).reward == reward


PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", "", "out"]), min_size=1, max_size=4).map("/".join)
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE])


def archive(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            tar.addfile(member)
    return buffer.getvalue()


def test_nothing_in_an_archive_leads_out(tmp_path_factory):
    link, file = tarfile.SYMTYPE, tarfile.REGTYPE

    def check(members):
        folder = tmp_path_factory.mktemp("unpacked")
        (folder / "out").write_text("secret")
        try:
            unpack(archive(members), folder / "in")
        except OSError:  # A clash of names, which is the model's mistake.
            assert len(members) > 1 or members[0][1] == tarfile.LNKTYPE
        assert sorted(one.name for one in folder.iterdir()) == ["in", "out"]
        assert (folder / "out").read_text() == "secret"
        for path in (folder / "in").rglob("*"):
            assert Path(os.path.realpath(path)).is_relative_to(folder / "in")
            assert not (os.path.isfile(path) and path.read_text())  # noqa: PTH113

    check([("a/b", link, ".."), ("b", link, "a/b/../out")])
    check([("a", link, "a//a")])
    check([("a", link, "."), ("a/b", link, "../out")])
    check([("a", link, ".."), ("a/out", file, "")])
    check([("a", tarfile.LNKTYPE, "../out"), ("../out", file, "")])
    given(st.lists(st.tuples(PATHS, KINDS, PATHS), min_size=1, max_size=5))(check)()
