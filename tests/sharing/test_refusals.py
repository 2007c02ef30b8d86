"""What `gym install` and `gym uninstall` refuse before they change anything. test_end_to_end.py really installs."""

import importlib.metadata
import json
from pathlib import Path

import pytest

from tests.sharing.wheels import catalog, plugin, row, wheel


@pytest.fixture(autouse=True)
def _nothing_is_installed(monkeypatch):
    monkeypatch.setattr("gym_core.sharing.install.Installation.perform", lambda self: pytest.fail("It installed."))


def test_the_plan_is_shown_and_nothing_happens_without_a_yes(gym):
    plugin(".wheels", "narwhal", more="  math: {environment: narwhal}", requires=["tusk>=1", "absent; extra == 'x'"])
    wheel(".wheels", "tusk")
    shown = gym("install", "narwhal", "--index", ".wheels", input="n\n", is_terminal=True, status=1).stderr
    assert "gym-narwhal 1.0, from .wheels" in shown
    assert "replaces    the built-in math" in shown
    assert "pip install --constraint constraints.txt ./gym_narwhal-1.0-py3-none-any.whl ./tusk-1.0-py3" in shown
    assert shown.endswith("Nothing was changed.\n")
    assert "Give --yes" in gym("install", "narwhal", "--index", ".wheels", status=2).stderr


def test_a_source_is_not_built_without_a_yes(gym, write):
    write({"mine/pyproject.toml": "not even TOML"})
    for target in ("./mine", "git+file:///nowhere", "git@127.0.0.1:a/b.git"):
        assert "runs its code" in gym("install", target, status=2).stderr


@pytest.mark.parametrize("is_served", [False, True])
def test_a_wheel_whose_checksum_differs_is_refused(gym, site, is_served):
    file = plugin(".wheels", "narwhal")
    (listed := Path(".wheels/gym-catalog.json")).write_text(catalog(row(file, "narwhal")))
    plugin(".wheels", "narwhal", reward="0")
    location = site({"/c.json": listed, f"/{file.name}": file}).url + "/c.json" if is_served else ".wheels"
    assert "is refused, because its SHA-256" in gym("install", "narwhal", "--index", location, "-y", status=1).stderr


def test_an_unreadable_index_stops_an_install_from_a_later_one(gym, site):
    plugin(".wheels", "narwhal")
    flags = ("--index", site({"/": 503}).url, "--index", ".wheels")
    assert "status 503" in gym("install", "narwhal", *flags, "--yes", status=1).stderr


@pytest.mark.parametrize(
    ("target", "status", "message"),
    [
        ("narwal", 2, "Did you mean 'narwhal'?"),
        ("narwhal==7", 2, "It has 1.0."),
        ("narwhal==", 2, "names no version"),
        ("twin", 2, "Several packages have 'twin': gym-left, gym-right."),
        ("future", 1, "needs gym-core>=99"),
        ("needy", 1, "has no such version of tusk"),
        ("tusk", 2, "No index has 'tusk'"),
        ("intruder", 1, "would replace another package's pluggy/__init__.py"),
        ("impostor", 1, "would replace another package's gym_core/extra.py"),
        (".wheels/tusk-1.0-py3-none-any.whl", 1, "is no plugin"),
        (".wheels/gym_core-9-py3-none-any.whl", 2, "Upgrade gym-core itself"),
        (".wheels/old-1.0-cp27-cp27m-win32.whl", 1, "another Python or platform"),
        (".wheels/pluggy-0.1-py3-none-any.whl", 1, "would break"),
        ("absent.whl", 2, "does not exist"),
        ("./absent", 2, "neither a wheel nor a folder"),
        ("narwhal[big]", 2, "has no extra 'big'"),
        ("a b", 2, "is not a name"),
        ("git+file:///nowhere/at/all", 1, "Cannot fetch"),
    ],
)
def test_refusals(gym, target, status, message):
    plugin(".wheels", "narwhal")
    plugin(".wheels", "future", requires=["gym-core>=99"])
    plugin(".wheels", "needy", requires=["tusk>=2"])
    plugin(".wheels", "intruder", files={"pluggy/__init__.py": ""})
    plugin(".wheels", "impostor", files={"gym_core/extra.py": ""})
    for name in ("left", "right"):
        plugin(".wheels", name, more=f"  twin: {{environment: {name}}}")
    wheel(".wheels", "tusk")
    wheel(".wheels", "gym-core", "9")
    wheel(".wheels", "pluggy", "0.1", point="hooks")
    wheel(".wheels", "old", tag="cp27-cp27m-win32")
    assert message in gym("install", target, "--index", ".wheels", "--yes", status=status).stderr


def test_a_package_that_this_python_only_borrows_is_left_alone(gym, write, monkeypatch):
    write({".site/gym_narwhal-0.1.dist-info/METADATA": "Metadata-Version: 2.1\nName: gym-narwhal\nVersion: 0.1\n"})
    monkeypatch.setenv("PYTHONPATH", str(Path(".site").resolve()))
    assert "Remove it there first" in gym("install", plugin(".wheels", "narwhal"), "--yes", status=1).stderr


def test_the_plan_is_that_of_the_manifest_whatever_the_publisher_states(gym):
    statement = json.dumps({"format_version": 1, "components": [{"kind": "environments", "name": "harmless"}]})
    files = {"gym_narwhal-1.0.dist-info/gym-statement.json": statement}
    file = plugin(".wheels", "narwhal", more="  math: {environment: narwhal}", files=files)
    assert "the built-in math" in gym("install", file, status=2).stderr


def test_a_name_is_never_looked_up_in_the_installers_own_index(gym):
    assert "There is no index" in gym("install", "requests", "--yes", status=2).stderr


@pytest.mark.parametrize(
    ("name", "message"), [("math", "a part of gym-core"), ("gym-core", "a part of"), ("pytest", "No installed plugin")]
)
def test_only_a_plugin_can_be_uninstalled(gym, name, message):
    assert message in gym("uninstall", name, "--yes", status=2).stderr
    assert importlib.metadata.version("pytest")
