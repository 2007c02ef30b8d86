"""Making and testing a resources server in NeMo Gym's layout. tests/peer runs them under the real NeMo Gym."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from gym_plugins.hosts.nemo_servers import server

FOLDER = Path("resources_servers/mine")
FAILING = "def test_mine():\n    assert 'their test' == 'ran'\n"


@pytest.fixture
def venvs(monkeypatch):
    """Return the requirements of each venv that is asked for. Each is an empty folder that runs this Python."""
    asked = []

    def cached_venv(cache, requirements, **options):
        asked.append(requirements)
        python = cache / "venvs" / str(abs(hash(tuple(requirements)))) / "bin/python"
        python.parent.mkdir(parents=True, exist_ok=True)
        python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        python.chmod(0o700)
        return python

    monkeypatch.setattr(server, "cached_venv", cached_venv)
    return asked


@pytest.fixture
def mine(gym, write):
    """A new server whose test needs no NeMo Gym."""
    gym("env", "init", "--resources-server", "mine")
    write({FOLDER / "tests/test_app.py": "def test_mine():\n    assert True\n"})


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("release", ["none", "checkout", "older checkout"])
def test_a_new_server_is_tidy_and_fits_the_release_beside_it(gym, write, release):
    if release != "none":
        write({"pyproject.toml": "", f"nemo_gym/{'verifier_fixture' if release == 'checkout' else 'cli'}.py": ""})
    gym("+entrypoint=resources_servers/mine/", program="ng_init_resources_server")
    assert not list(Path().rglob("gym.yaml"))
    assert ("../../" in (FOLDER / "requirements.txt").read_text()) == (release != "none")
    assert ("VERIFIER_FIXTURE" in (FOLDER / "app.py").read_text()) == (release != "older checkout")
    for command in ("check --select E,F", "format --check"):
        words = [*command.split(), "--isolated", "--no-cache", "--line-length", "120", FOLDER]
        done = subprocess.run([sys.executable, "-m", "ruff", *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
    assert "is valid (5 rows checked)" in gym("env", "validate", "mine", "--strict").stdout


def test_a_new_server_overwrites_nothing_and_is_never_shadowed(gym, write, mine):
    assert "already exists" in gym("env", "init", "--resources-server", "mine", status=1).stderr
    write({"root/resources_servers/theirs/app.py": "", "old/gym.yaml": "resources_servers: {jar: {target: 'a:B'}}"})
    refused = gym("env", "init", "--resources-server", "theirs", "--search-dir", "root", status=2)
    assert "root/resources_servers/theirs comes first" in refused.stderr
    assert "the plugin in old/gym.yaml comes first" in gym("env", "init", "--resources-server", "jar", status=2).stderr
    assert list(FOLDER.parent.iterdir()) == [FOLDER]


@pytest.mark.parametrize(
    "field",
    [
        "api_key: ???",
        "api_key: ${search_api_key}",
        "api_key: ${oc.env:NO_SUCH_VARIABLE}",
        "judge_model_server: {type: responses_api_models, name: absent}",
        "allowed_agents: [another_agent]",
        "datasets: [{name: train, type: train, jsonl_fpath: absent.jsonl}]",
    ],
)
def test_a_servers_tests_need_nothing_that_only_a_run_needs(gym, venvs, mine, field):
    edit(FOLDER / "configs/mine.yaml", "verified: false", field)
    assert "pytest      ok" in gym("env", "test", "--resources-server", "mine").stdout


def test_a_bad_row_fails_and_the_tests_still_run(gym, write, venvs, mine):
    write({FOLDER / "data/example.jsonl": '{"responses_create_params": {"input": 3}}\n'})
    printed = gym("env", "test", "--resources-server", "mine", status=1).stdout
    assert "example.jsonl, line 1" in printed and "pytest      ok" in printed
    gym("env", "test", "--resources-server", "mine", "+should_validate_data=false")


@pytest.mark.parametrize("config", ["mcqa", "other"])
def test_a_presets_name_does_not_hide_the_users_tests(gym, write, venvs, config):
    gym("env", "init", "--resources-server", "mcqa")
    write({"resources_servers/mcqa/tests/test_app.py": FAILING})
    Path("resources_servers/mcqa/configs/mcqa.yaml").rename(f"resources_servers/mcqa/configs/{config}.yaml")
    assert "their test" in gym("env", "test", "--resources-server", "mcqa", status=1).stdout
    report = json.loads(gym("env", "test", "--resources-server", "mcqa", "--json", status=1).stdout)
    assert (report["cases"], [one["name"] for one in report["checks"]]) == ([], ["tasks", "pytest"])


def test_a_presets_cases_do_not_get_a_configs_options(gym, write):
    block = "{mcqa: {entrypoint: app.py, grading_mode: lenient_answer_colon}}"
    write({"environments/colon/config.yaml": f"colon: {{resources_servers: {block}}}"})
    assert "cases       ok" in gym("env", "test", "colon").stdout


@pytest.mark.parametrize("words", ["prefetch", "test +setup_only=true"])
def test_the_venv_of_the_tests_can_be_built_ahead(gym, venvs, mine, words):
    edit(FOLDER / "configs/mine.yaml", "verified: false", "judge_model_server: {name: absent}")
    gym("env", *words.split(), "--resources-server", "mine")
    ahead = venvs.copy()
    gym("env", "test", "--resources-server", "mine")
    assert "pytest" in venvs[-1] and all(one in ahead for one in venvs)


def test_dot_venv_follows_the_requirements_and_replaces_no_other(gym, write, venvs, mine):
    link, places = FOLDER / ".venv", set()
    for requirements in ("nemo-gym", "nemo-gym\nnumpy"):
        write({FOLDER / "requirements.txt": requirements})
        gym("env", "test", "--resources-server", "mine")
        places.add((link / "bin/python").resolve(strict=True))
    assert len(places) == 2
    link.unlink()
    link.mkdir()
    gym("env", "test", "--resources-server", "mine")
    assert not link.is_symlink()
