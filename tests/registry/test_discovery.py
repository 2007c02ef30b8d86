import json
import os
from pathlib import Path

import pytest

GRADER = """
from gym_core import Environment

class Fixed(Environment):
    def tasks(self, split):
        return [{{"input": "hi"}}]

    def verify(self, task, response):
        return {reward}
"""


def plugin(folder, name, reward, module="grader"):
    return {
        f"{folder}/gym.yaml": f"environments:\n  {name}: {{target: '{module}:Fixed', description: From {folder}}}",
        f"{folder}/{module}.py": GRADER.format(reward=reward),
    }


@pytest.fixture
def install(write, monkeypatch):
    """Lay out a distribution as pip would, in a folder on the path of the commands that the test runs."""
    monkeypatch.setenv("PYTHONPATH", str(Path(".site").resolve()))

    def make(name, files, point=None):
        info = f".site/gym_{name}-1.2.dist-info"
        write({f"{info}/METADATA": f"Metadata-Version: 2.4\nName: gym-{name}\nVersion: 1.2\n"})
        write({f"{info}/entry_points.txt": f"[gym_core]\n{name} = {point or f'gym_{name}'}\n"})
        write({f".site/gym_{name}/{file}": text for file, text in ({"__init__.py": ""} | files).items()})

    return make


def installed(name, component, reward):
    manifest = f"environments:\n  {component}: {{target: 'gym_{name}:Fixed'}}"
    return {"gym.yaml": manifest, "__init__.py": GRADER.format(reward=reward)}


@pytest.fixture
def reward(gym, saying):
    model = saying("hello")
    return lambda *flags, **options: json.loads(gym("eval", "run", *model, "--json", *flags, **options).stdout)[
        "mean_reward"
    ]


def test_the_first_root_wins(write, install, reward, gym):
    install("pack", installed("pack", "math", 0.4))
    assert reward("--environment", "math") == 0.4
    write(plugin(".", "math", 0.3))
    assert reward("--environment", "math") == 0.4  # A built-in has that name too.
    assert reward("--environment", "math", "--search-dir", ".") == 0.3
    write(plugin(".extra", "math", 0.2) | plugin(".given", "math", 0.1))
    extra = {"env": os.environ | {"NEMO_GYM_EXTRA_ROOTS": ".extra"}}
    assert reward("--environment", "math", **extra) == 0.2
    assert reward("--environment", "math", "--search-dir", ".given", **extra) == 0.1

    shown = json.loads(gym("list", "environments", "math", "--search-dir", ".given", "--json").stdout)["details"]
    assert shown["origin"] == ".given/gym.yaml"
    assert shown["shadows"].splitlines() == ["gym-pack", "gym-core"]
    assert "math (shadowed)" in gym("list", "plugins").stdout


def test_a_root_offers_its_plugin_folders(write, gym):
    write(plugin("flat", "a", 1) | plugin("project/gym_b", "b", 1) | plugin("other/src/gym_c", "c", 1))
    write(plugin("data/deep/down", "hidden", 1) | {"project/pyproject.toml": "", "other/pyproject.toml": ""})
    names = {row["name"] for row in json.loads(gym("list", "--json").stdout)}
    assert {"a", "b", "c"} <= names
    assert "hidden" not in names


def test_two_plugins_may_use_one_module_name(write, gym, saying):
    write(plugin("one", "first", 0.25) | plugin("two", "second", 0.75) | plugin("three", "third", 0.5, "random"))
    flags = [word for name in ("first", "second", "third") for word in ("--environment", name)]
    summary = json.loads(gym("eval", "run", *flags, *saying("hi"), "--json").stdout)
    assert {name: part["mean_reward"] for name, part in summary["environments"].items()} == {
        "first": 0.25,
        "second": 0.75,
        "third": 0.5,
    }


def test_two_plugins_never_get_each_others_helper(write, gym, saying):
    for name, value in (("one", 0), ("two", 1)):
        write(plugin(name, name, "VALUE") | {f"{name}/helpers.py": f"VALUE = {value}"})
        Path(name, "grader.py").write_text("from helpers import VALUE\n" + Path(name, "grader.py").read_text())
    error = gym("eval", "run", "--environment", "one", "--environment", "two", *saying("hi"), status=1).stderr
    assert "one/helpers.py" in error
    assert "two/helpers.py" in error


def test_one_name_twice_at_one_rank_is_an_error_on_use(install, gym, reward):
    install("left", installed("left", "twin", 1))
    install("right", installed("right", "twin", 0))
    assert gym("search", "twin").stdout.count("twin") == 2
    error = gym("eval", "run", "--environment", "twin", status=1).stderr
    assert "gym-left and gym-right" in error
    assert reward("--environment", "twin", "--search-dir", ".site/gym_left") == 1


def test_listing_and_searching_run_no_code(install, write, gym):
    trap = "open('ran', 'w')"
    install("pack", {"gym.yaml": "hooks: gym_pack\nagents:\n  bold: {target: 'gym_pack:A'}", "__init__.py": trap})
    write({"local/gym.yaml": "hooks: trap\nenvironments:\n  brave: {target: 'trap:E'}", "local/trap.py": trap})
    for command in (["list"], ["list", "plugins"], ["search", "b"], ["completion", "--line", "gym env test b"]):
        assert "bold" in (output := gym(*command).stdout)
        assert "brave" in output
    assert not Path("ran").exists()


BROKEN = {
    "raises": ({"__init__.py": "1 / 0"}, "ZeroDivisionError"),
    "exits": ({"__init__.py": "import sys; sys.exit(3)"}, "SystemExit: 3"),
    "prints": ({"__init__.py": "print('noise'); raise OSError('no')"}, "OSError: no"),
    "syntax": ({"__init__.py": "def"}, "SyntaxError"),
    "dependency": ({"__init__.py": "import not_installed"}, "no module 'not_installed'"),
    "empty": ({}, "neither a gym.yaml"),
    "yaml": ({"gym.yaml": "environments: [unclosed"}, "not valid YAML"),
    "section": ({"gym.yaml": "enviroments: {}"}, "Did you mean 'environments'?"),
    "shape": ({"gym.yaml": "environments: [a, b]"}, "should map each name"),
    "key": ({"gym.yaml": "environments:\n  e: {taget: 'a:B'}"}, "Did you mean 'target'?"),
    "reward": ({"gym.yaml": "environments:\n  e: {target: 'a:B', reward: {range: [1, 0]}}"}, "lower bound first"),
    "newer": ({"gym.yaml": "api_version: 2\nnovelties: {}"}, "plugin API version 2"),
    "newer_hooks": ({"__init__.py": "GYM_API_VERSION = 7"}, "plugin API version 7"),
    "hook_name": ({"__init__.py": "import gym_core\n@gym_core.hookimpl\ndef gym_agent(): ..."}, "'gym_agents'?"),
    "hook_arguments": ({"__init__.py": "import gym_core\n@gym_core.hookimpl\ndef gym_agents(new): ..."}, "new"),
    "hook_async": ({"__init__.py": "import gym_core\n@gym_core.hookimpl\nasync def gym_agents(): ..."}, "plain def"),
    "hook_raises": ({"__init__.py": "import gym_core\n@gym_core.hookimpl\ndef gym_agents(): [][0]"}, "IndexError"),
}


def test_broken_plugins_break_nothing_else(install, gym, saying):
    for name, (files, _) in BROKEN.items():
        install(name, files)
    rows = {row["name"]: row for row in json.loads(gym("list", "plugins", "--json").stdout)}
    for name, (_, cause) in BROKEN.items():
        assert rows[name]["status"] == "broken"
        assert cause in rows[name]["problem"]
    assert rows["math"]["status"] == "ok"
    assert "raises is broken: ZeroDivisionError" in gym("list", "plugins").stdout

    done = gym("eval", "run", "--environment", "calculator", "--limit", 2, *saying("1"), "--json")
    assert json.loads(done.stdout)["scored"] == 2
    assert done.stderr.count("Warning: The plugin") == len(BROKEN)
    assert json.loads(gym("search", "calculator", "--json").stdout)[0]["name"] == "calculator"


@pytest.mark.parametrize(
    ("code", "entry", "message"),
    [
        ("raise KeyError('oops')", "", "KeyError: 'oops' ("),
        ("import sys; sys.exit()", "", "SystemExit"),
        ("import heavy", ", extra: big", 'pip install "gym-pack[big]"'),
        ("class Fixed: ...", "", "must be a subclass of gym_core.Environment"),
        ("import gym_core\nclass Fixed(gym_core.Environment): ...", "", "needs a method verify(self, task, response)"),
        ("", ", repeats: many", "'repeats' should be a whole number"),
    ],
)
def test_a_broken_component_is_an_error_when_selected(install, gym, code, entry, message):
    install("pack", {"gym.yaml": f"environments:\n  bad: {{target: 'gym_pack:Fixed'{entry}}}", "__init__.py": code})
    error = gym("eval", "run", "--environment", "bad", status=1).stderr
    assert message in error
    assert "Traceback" not in error


def test_a_manifest_can_name_an_observer_and_one_that_raises_is_dropped(write, reward):
    hooks = """
        from gym_core import hookimpl

        @hookimpl
        def gym_rollout_finished(rollout):
            with open("seen", "a") as file:
                print(rollout.rollout_index, rollout.reward, file=file)
            assert rollout.rollout_index < 1
    """
    write(plugin("p", "fixed", 0.5) | {"watch/gym.yaml": "hooks: watcher", "watch/watcher.py": hooks})
    assert reward("--environment", "fixed", "--num-repeats", 4, "--concurrency", 1, "--search-dir", "watch") == 0.5
    assert Path("seen").read_text() == "0 0.5\n1 0.5\n"


def test_code_under_the_working_directory_runs_only_if_it_is_selected(write, reward, gym):
    ran = "open('ran', 'a').write(__file__)"
    manifest = """
        hooks: code
        environments: {stranger: {target: 'code:Fixed'}}
        agents: {simple: {target: 'code:Agent'}, other: {target: 'code:Agent', aliases: [simple_agent]}}
        model_types: {chat: {target: 'code:Model'}}
        sandboxes: {bubblewrap: {target: 'code:Sandbox'}, engine: {target: 'code:Sandbox', tags: [container]}}
        task_sources: {any: {target: 'code:Source'}}
        commands: {dataset init: {target: 'code:main'}}
    """
    write({"download/gym.yaml": manifest, "download/code.py": ran + GRADER.format(reward=1), "json.py": ran})
    write(plugin("mine", "fixed", 0.5) | {"mine/watcher.py": "open('watched', 'w')"})
    write({"mine/gym.yaml": Path("mine/gym.yaml").read_text() + "\nhooks: watcher"})
    assert reward("--environment", "calculator", "--limit", 1) == 0
    assert not Path("watched").exists()
    assert reward("--environment", "fixed", "--workers", 2) == 0.5
    assert Path("watched").exists()
    gym("dataset", "init", "demo")
    assert "no tasks at" in gym("eval", "run", "nowhere", status=2).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["math", "mcqa"])
def test_a_folder_replaces_a_built_in_only_if_it_is_named(write, reward, gym, saying, name):
    write(plugin("download", name, 0.25))
    done = gym("eval", "run", *saying("nonsense"), "--environment", name, "--limit", 1, "--json")
    assert json.loads(done.stdout)["mean_reward"] == 0
    assert "give --search-dir download" in done.stderr
    assert reward("--environment", name, "--search-dir", "download") == 0.25
    assert "give --search-dir download" in gym("env", "test", status=2).stderr


def test_a_folder_builds_on_its_own_environment_even_if_a_built_in_has_that_name(write, reward):
    write(plugin("mine", "math", 0.25))
    write({"mine/gym.yaml": Path("mine/gym.yaml").read_text() + "\n  harder: {environment: math}"})
    assert reward("--environment", "harder") == 0.25


def test_a_benchmark_keeps_the_grader_of_its_own_package(write, install, reward):
    write(plugin("download", "math", 1) | {"rows.jsonl": json.dumps({"question": "2 + 2?", "answer": "#### 4"})})
    install("pack", installed("pack", "math", 1))
    flags = ("--benchmark", "gsm8k", "--source", "rows.jsonl", "--allow-unpinned")
    assert reward(*flags) == reward(*flags, "--search-dir", "download") == 0


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--environment", "calculater"], "Did you mean 'calculator'?"),
        (["--environment", "gsm8k"], "Did you mean --benchmark gsm8k?"),
        (["--benchmark", "calculator"], "Did you mean --environment calculator?"),
        (["--environment", "math", "--agent", "simpel"], "Did you mean 'simple'?"),
        (["--environment", "math", "--model-type", "vllm_modle"], "Did you mean 'vllm_model'?"),
        (["--environment", "math", "--search-dir", "nowhere"], "nowhere is not a folder"),
    ],
)
def test_unknown_names_get_advice(gym, flags, advice):
    assert advice in gym("eval", "run", *flags, status=2).stderr
