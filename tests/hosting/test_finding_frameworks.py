"""Finding a framework in a named venv, and listing and selecting its tasks."""

import json
import sys
from pathlib import Path

import pytest

from gym_core.registry import frameworks
from gym_core.registry.catalog import open_catalog

ENVIRONMENT = """
from pathlib import Path
from pydantic import BaseModel
from gym_core import Environment, Verdict, operational

class Host(Environment):
    class Config(BaseModel):
        task: str | None = None
        python: Path | None = operational(None)

    def tasks(self, split):
        return [{"input": "Go."}]

    def verify(self, task, response):
        return Verdict(1, details={"ran": f"{self.config.task} in {self.config.python.parts[-3]}"})

def listing(packages):
    return {file.stem: file.read_text() for file in packages.glob("*.task")}
"""
MANIFEST = (
    "environments: {toy: {target: 'host:Host', framework: 'toy-kit>=2,<3', listing: 'host:listing', max_steps: 7}}"
)


@pytest.fixture
def venv(write):
    write({"plugin/gym.yaml": MANIFEST, "plugin/host.py": ENVIRONMENT})

    def make(name, version, **tasks):
        packages = f"{name}/lib/python3.11/site-packages"
        write({f"{packages}/toy_kit-{version}.dist-info/METADATA": f"Name: toy-kit\nVersion: {version}\n"})
        write({f"{packages}/{task}.task": text for task, text in tasks.items()})
        Path(name, "bin").mkdir()
        Path(name, "bin/python").symlink_to(sys.executable)
        return name

    return make


def installed_catalog(*venvs):
    catalog = open_catalog({"search_dir": ["plugin", *venvs]})
    catalog.candidates("environments", "toy")[0].plugin.installed = True
    return catalog


def test_a_task_runs_on_the_python_of_the_named_venv(gym, venv, saying):
    chosen = ("--search-dir", venv("new", "2.1"), "--environment", "toy/any/task.py@name", "--output", "run")
    gym("eval", "run", *chosen, *saying("Hi."))
    assert json.loads(Path("run/rollouts.jsonl").read_bytes())["ran"] == "any/task.py@name in new"
    record = Path("run/rollouts_run.json").read_text()
    assert '"max_steps": 7' in record
    assert json.loads(record)["versions"]["toy-kit"] == "2.1"


def test_a_tasks_page_and_a_misspelt_name_lead_to_a_command_that_works(gym, venv):
    named = ("--search-dir", venv("new", "2.1"))
    assert "new --environment toy/sums" in gym("list", "environments", "toy/sums", *named).stdout
    assert "Did you mean 'toy/sums'?" in gym("eval", "run", *named, "--environment", "toys/sums", status=2).stderr


def test_a_missing_or_unsupported_framework_is_named_with_the_fix(gym, venv):
    old = venv("old", "1.9")
    missing = gym("eval", "run", "--environment", "toy/a", status=1).stderr
    assert 'toy-kit-venv/bin/pip install "toy-kit>=2,<3", and then give --search-dir toy-kit-venv' in missing
    unsupported = gym("eval", "run", "--search-dir", old, "--environment", "toy/a", status=1).stderr
    assert "has toy-kit 1.9, which is not supported" in unsupported
    assert 'old/bin/python -m pip install "toy-kit>=2,<3"' in unsupported
    (row,) = (one for one in json.loads(gym("list", "--json").stdout) if one["name"] == "toy")
    assert row["lacks"] == ["the package toy-kit>=2,<3"]


def test_the_tasks_of_several_venvs_are_listed_and_each_runs_in_its_own(venv, monkeypatch):
    venvs = venv("one", "2.0", sums="Adding"), venv("two", "2.5", rhymes="Rhyming"), venv("old", "1.0", gone="")
    monkeypatch.syspath_prepend("plugin")
    listed = {one.name: one.get("description") for one in installed_catalog(*venvs).visible() if "toy/" in one.name}
    assert listed == {"toy/sums": "Adding", "toy/rhymes": "Rhyming"}
    monkeypatch.setattr(frameworks, "load", None)  # The lists are cached now.
    entry = installed_catalog(*venvs).find("toy/rhymes", "environments")
    assert (Path(entry.get("options")["python"]).parts[-3], entry.get("version")) == ("two", "2.5")


def test_listing_runs_no_code_from_a_root(gym, venv):
    roots = ("--search-dir", "plugin", "--search-dir", venv("one", "2.0", sums="Adding"))
    Path("plugin/host.py").write_text("open('imported', 'w')")
    assert "toy" in gym("list", *roots).stdout
    assert not Path("imported").exists()
