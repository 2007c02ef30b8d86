"""Publishing in this venv, and searching, installing, running, upgrading and uninstalling in another."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from gym_core.http.server import free_port
from tests.sharing.wheels import plugin, sha256, wheel

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def call(*command, status=0, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + (done.stderr if status else "")


def new_venv(folder, *packages):
    call(BIN / "uv", "venv", "--python", sys.executable, folder)
    call(
        BIN / "uv",
        "pip",
        "install",
        "--compile-bytecode",
        "--python",
        folder,
        "--constraint",
        ROOT / "constraints.txt",
        *packages,
    )
    return folder


@pytest.fixture(scope="module")
def core_wheel(tmp_path_factory):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", folder := tmp_path_factory.mktemp("dist"), ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["pip", pytest.param("uv", marks=pytest.mark.full)])
def venv(request, core_wheel, tmp_path_factory):
    """The other venv, which has gym-core and only one of the two installers."""
    return new_venv(tmp_path_factory.mktemp("user") / "venv", core_wheel, request.param)


@pytest.fixture
def user(venv, saying):
    """`user(...)` is `gym` in the other venv, in an empty folder. Each test must leave no plugin installed there."""
    Path(".elsewhere").mkdir()

    def run(*words, status=0):
        return call(venv / "bin/gym", *words, status=status, cwd=".elsewhere")

    def reward(name, *flags, kind="--environment"):
        return json.loads(
            run("eval", "run", kind, name, *saying("0"), "--json", "--output", f"r{time.time_ns()}", *flags)
        )["mean_reward"]

    run.reward = reward
    run.found = lambda *words: json.loads(run("search", *words, "--json"))[0]
    yield run
    assert {row["origin"] for row in json.loads(run("list", "plugins", "--json"))} == {"gym-core"}


def files_in(venv):
    return {
        path: sha256(path)
        for path in venv.rglob("*")
        if path.is_file() and not path.match("*.pyc") and path.name != ".lock"
    }


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A folder for each of two releases of a scaffold. The second folder has both."""
    folder = tmp_path_factory.mktemp("author")
    call(BIN / "gym", "env", "init", "demo", cwd=folder)
    call(BIN / "gym", "env", "publish", "demo", "--index", "first", cwd=folder)
    shutil.copytree(folder / "first", folder / "second")
    project = folder / "demo/pyproject.toml"
    project.write_text(project.read_text().replace('version = "0.1.0"', 'version = "0.2.0"'))
    call(BIN / "gym", "env", "publish", "demo", "--index", "second", cwd=folder)
    return folder


@contextlib.contextmanager
def running(port, *command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            httpx.Client(transport=httpx.HTTPTransport(retries=8)).get(f"http://127.0.0.1:{port}", timeout=60)
            yield
        finally:
            server.kill()


@contextlib.contextmanager
def pypiserver(port):
    """Yield the URL of its index, and a function that uploads a wheel. Its pages are those of PEP 503."""
    tools, url = new_venv(Path(".server").resolve(), "pypiserver==2.4.3", "twine") / "bin", f"http://127.0.0.1:{port}"
    Path(".packages").mkdir()
    flags = ["--host", "127.0.0.1", "--port", port, "-a", ".", "-P", ".", "--disable-fallback", ".packages"]
    with running(port, tools / "pypi-server", "run", *flags):
        yield (
            f"{url}/simple/",
            lambda file: call(tools / "twine", "upload", "--repository-url", url, "-ua", "-pb", file),
        )


@contextlib.contextmanager
def devpi(port):
    """Do the same with a devpi that mirrors nothing. Its pages are those of PEP 691."""
    tools, url = (
        new_venv(Path(".server").resolve(), "devpi-server==6.22.0", "twine") / "bin",
        f"http://127.0.0.1:{port}",
    )
    call(tools / "devpi-init", "--serverdir", ".devpi", "--no-root-pypi", "--root-passwd", "b")
    with running(
        port, tools / "devpi-server", "--serverdir", ".devpi", "--host", "127.0.0.1", "--port", port, "--offline-mode"
    ):
        json_only = {"Accept": "application/json"}
        httpx.put(f"{url}/root/team", json={"bases": []}, auth=("root", "b"), headers=json_only).raise_for_status()
        upload = (tools / "twine", "upload", "--repository-url", f"{url}/root/team/", "-uroot", "-pb")
        yield f"{url}/root/team/+simple/", lambda file: call(*upload, file)


@pytest.fixture(params=[pypiserver, *(pytest.param(one, marks=pytest.mark.full) for one in ("folder", devpi))])
def index(request, published):
    """The location of an index, and a function that releases a version there."""
    if request.param == "folder":
        folder = Path(".index").resolve()
        yield folder, lambda release, version: shutil.copytree(published / release, folder, dirs_exist_ok=True)
        return
    with request.param(free_port()) as (url, upload):
        yield url, lambda release, version: upload(next((published / release).glob(f"*-{version}-*.whl")))


def test_from_a_scaffold_to_another_users_run(user, index, venv, monkeypatch):
    location, release = index
    before = files_in(venv)
    release("first", "0.1.0")
    shown = user("search", "demo", "--index", location)
    assert "5 tasks. Its publisher says: 8 contract checks passed; the audit of 5 tasks found no fault." in shown
    assert f"Install: gym install demo --index {location}" in shown
    monkeypatch.setenv("GYM_PLUGIN_INDEX", str(location))
    assert "Install it with: gym install demo" in user("eval", "run", "--environment", "demo", status=2)

    assert user("install", "demo", "--yes").endswith("Run it:\n  gym eval run --environment demo --limit 5\n")
    assert user.reward("demo") == 0
    assert (user.found("demo")["installed"], user.found("demo")["install_command"]) == (True, None)

    release("second", "0.2.0")
    assert "Upgrade from 0.1.0: gym install demo" in user("search", "demo", "--refresh")
    upgraded = json.loads(user("install", "demo", "--yes", "--json"))
    assert (upgraded["replaced"], upgraded["version"], upgraded["venv"]) == ("0.1.0", "0.2.0", None)
    assert user.found("demo")["version"] == "0.2.0"
    assert json.loads(user("install", "demo==0.1.0", "--yes", "--json"))["version"] == "0.1.0"

    user("uninstall", "demo", "--yes")
    assert not user.found("demo")["installed"]
    assert files_in(venv) == before


@pytest.mark.full
def test_a_published_version_never_changes(published, tmp_path):
    shutil.copytree(published, "copy")
    publish = (BIN / "gym", "env", "publish", "demo", "--index", "second")
    listed = Path("copy/second/gym-catalog.json").read_text()
    entries = json.loads(listed)["packages"]
    assert [(one["version"], one["sha256"]) for one in entries] == [
        (file.name.split("-")[1], sha256(file)) for file in sorted(Path("copy/second").glob("*.whl"))
    ]
    call(*publish, cwd="copy")  # The same source gives the same wheel.
    Path("copy/demo/gym_demo/notes.txt").write_text("Something new.")
    assert "Raise the version" in call(*publish, cwd="copy", status=1)
    assert Path("copy/second/gym-catalog.json").read_text() == listed
    assert "takes a folder" in call(*publish[:-1], "http://127.0.0.1:9", cwd="copy", status=2)


BENCHMARK = """
benchmarks:
  tusks: {environment: second, source: rows.jsonl, mapping: 'gym_second.rows:to_task'}
agents:
  other: {target: 'gym_second.rows:Other'}
hooks: gym_second.rows
"""
ROWS = """
import tusk
from gym_core import Agent, hookimpl

@hookimpl
def gym_run_started():
    raise SystemExit

def to_task(row):
    return {"input": row["text"]} if row["version"] == tusk.VERSION else None

class Other(Agent):
    async def run(self, *arguments): ...
"""


def test_two_plugins_whose_requirements_conflict(user, venv, monkeypatch):
    monkeypatch.setenv("GYM_PLUGIN_INDEX", str(Path(".wheels").resolve()))
    for version in (1, 2):
        wheel(".wheels", "tusk", str(version), {"tusk.py": f"VERSION = {version}"})
    code = {"reward": "tusk.VERSION / 4", "imports": "import tusk"}
    plugin(".wheels", "first", requires=["gym-core", "tusk==1"], **code)
    rows = "".join(f'{{"text": "Hello {number}.", "version": {version}}}\n' for number, version in enumerate((1, 2, 2)))
    files = {"gym_second/rows.py": ROWS, "gym_second/rows.jsonl": rows}
    plugin(".wheels", "second", requires=["gym-core", "tusk==2"], more=BENCHMARK, files=files, **code)
    assert "venv" not in user("install", "first", "--yes")
    shown = user("install", "second", "--yes")
    assert "in a venv of its own" in shown
    assert "and not other." in shown
    assert shown.endswith("gym eval run --environment second --limit 5\n")
    assert (user.reward("first"), user.reward("second"), user.reward("second", "--workers", 2)) == (0.25, 0.5, 0.5)
    assert user.reward("second", "--environment", "first") == 0.375
    assert user.reward("tusks", "--output", "tusks", kind="--benchmark") == 0.5
    assert len(Path(".elsewhere/tusks/rollouts.jsonl").read_text().splitlines()) == 2
    for flags in (("--agent", "other"), ("--placement", "inline")):
        assert "in a venv of its own" in user("eval", "run", "--environment", "second", *flags, status=1)
    assert not user.found("agents", "other")["runs_here"]

    assert "tried 3 right answers" in user("env", "audit", "second", status=1)  # It gives every reply half a reward.

    plugin(".wheels", "second", "1.1", requires=["tusk==2"], imports="import absent")
    assert "nothing has changed" in user("install", "second", "--yes", status=1)
    assert user.reward("second") == 0.5
    plugin(".wheels", "second", "2.0", requires=["tusk==1"], **code)
    assert "venv" not in user("install", "second", "--yes")
    assert user.reward("second") == 0.25
    user("install", "second==1.0", "--yes")
    assert user.reward("second") == 0.5
    for name in ("first", "gym-second"):
        user("uninstall", name, "--yes")
    assert [one.name for one in (venv / "share/gym-core/plugins").iterdir()] == [".lock"]


FAILURES = {
    "import": ({"imports": "import absent"}, "there is no module 'absent'"),
    "python": ({"files": {"stop.pth": "import os; os._exit(9)"}}, "status 9"),
    "hooks": ({"more": "hooks: gym_narwhal.absent"}, "hooks cannot be used"),
    "rival": ({"more": "  whale: {environment: narwhal}"}, "Two plugins offer"),
    "our_own_requirement": ({"requires": ["pluggy<1"]}, "pluggy"),
}


def test_a_failed_install_or_upgrade_changes_nothing(user, venv):
    folder = Path(".wheels").resolve()
    wheel(folder, "fin", files={"fin/__init__.py": ""})
    for name in ("narwhal", "whale"):
        user("install", plugin(folder, name, reward="0.5"), "--yes")
    before = files_in(venv)
    for name, (options, message) in FAILURES.items():
        file = plugin(folder, "narwhal", "2.0", **{"requires": ["fin"], **options})
        assert message in user("install", file, "--index", folder, "--yes", status=1), name
        assert files_in(venv) == before, name
    assert user.reward("narwhal") == 0.5
    user("install", plugin(folder, "narwhal", reward="0.25"), "--yes")  # It was built again, with the same version.
    assert user.reward("narwhal") == 0.25
    for name in ("narwhal", "whale"):
        user("uninstall", name, "--yes")


@pytest.mark.full
def test_an_upgrade_may_change_a_dependency_that_is_the_plugins_alone(user):
    folder = Path(".wheels").resolve()
    for version in (1, 2):
        wheel(folder, "horn", str(version), {"horn.py": f"VERSION = {version}"})
        plugin(folder, "narwhal", str(version), "horn.VERSION / 4", "import horn", requires=[f"horn=={version}"])
        assert "venv" not in user("install", "narwhal", "--index", folder, "--yes")
        assert user.reward("narwhal") == version / 4
    user("uninstall", "narwhal", "--yes")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
@pytest.mark.full
def test_an_interrupted_upgrade_puts_the_earlier_version_back(user, venv, number):
    folder, loading = Path(".wheels").resolve(), Path("loading").resolve()
    user("install", plugin(folder, "narwhal"), "--yes")
    before = files_in(venv)
    slow = plugin(folder, "narwhal", "2.0", imports=f"import time; open('{loading}', 'w'); time.sleep(60)")
    with subprocess.Popen([venv / "bin/gym", "install", slow, "--yes"], stderr=subprocess.PIPE, text=True) as process:
        while not loading.exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        process.send_signal(number)
        assert "nothing has changed" in process.communicate()[1]
    assert files_in(venv) == before
    user("uninstall", "narwhal", "--yes")


@pytest.mark.full
def test_a_plugin_of_hooks_alone_is_published_found_and_installed(user, write):
    project = """
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "gym-tally"
        version = "1.0"
        description = "Counts the rollouts"
        license = "MIT"
        entry-points.gym_core.tally = "gym_tally"
    """
    code = "import gym_core\n@gym_core.hookimpl\ndef gym_metrics(rollouts): return {'counted': len(list(rollouts))}"
    write(
        {
            "tally/pyproject.toml": project,
            "tally/gym_tally/__init__.py": code,
            "tally/gym_tally/gym.yaml": "hooks: gym_tally",
        }
    )
    flags = ("--index", Path(".index").resolve())
    for name in ("tally", "./tally/"):
        assert "1 contract check passed" in call(BIN / "gym", "env", "publish", name, *flags)
    assert not user.found("counts", "rollouts", *flags)["installed"]
    user("install", "tally", *flags, "--yes")
    assert user.found("tally", *flags)["installed"]
    assert "counted 2" in user("eval", "run", "--environment", "calculator", "--agent", "noop", "--limit", 2)
    user("uninstall", "tally", "--yes")


@pytest.mark.full
def test_an_install_from_git(user, published):
    shutil.copytree(published / "demo", "repository/plugins/demo", ignore=shutil.ignore_patterns("dist"))
    git = ("git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in (("init",), ("add", "."), ("commit", "-m", "Add demo"), ("tag", "v1")):
        call(*git, *words, env=os.environ | {"GIT_CONFIG_GLOBAL": os.devnull})
    url = f"git+{Path('repository').resolve().as_uri()}@v1"
    assert "#subdirectory=FOLDER" in user("install", url, "--yes", status=1)
    assert "Installed gym-demo 0.2.0" in user("install", f"{url}#subdirectory=plugins/demo", "--yes")
    assert user.reward("demo") == 0
    user("uninstall", "demo", "--yes")
