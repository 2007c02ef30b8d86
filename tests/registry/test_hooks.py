"""The hooks of a run, as third-party plugins use them. The plugins here import nothing beyond the public API."""

import json
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

# The model says "a" for a, b and the second a, and "c" for c. So the F1 is 0.8 for a, 0 for b and 1 for c.
LABELS = [("a", "a"), ("a", "a"), ("b", "a"), ("c", "c")]
MACRO_F1 = 0.6
SCORES = """
@hookimpl
def gym_metrics(rollouts):
    labels = {one.task.answer for one in rollouts}
    pairs = [(one.task.answer, one.response.text) for one in rollouts]
    scores = [2 * pairs.count((x, x)) / sum(pair.count(x) for pair in pairs) for x in labels]
    return {"macro_f1": sum(scores) / len(scores), "pairs": len(pairs)}

@hookimpl
def gym_health_checks():
    return {"said_c": lambda rollout: "It said c." if rollout.response.text == "c" else None}
"""
IN_PERCENT = """
@hookimpl(wrapper=True)
def gym_metrics():
    results = yield
    return [*results, *({"macro_f1_percent": 100 * one["macro_f1"]} for one in results if "macro_f1" in one)]
"""
EVENTS = """
def note(*words):
    with open("events", "a") as file:
        print(*words, file=file)

@hookimpl
def gym_run_started(run):
    note("started", run.name, run.is_resumed, run.progress().scored, run.record["status"])

@hookimpl
def gym_rollout_finished(rollout):
    note("rollout")

@hookimpl
def gym_run_finished(run, summary):
    note("finished", summary.status, len(run.output.read_text().splitlines()))
"""


@pytest.fixture
def plugins(write):
    """`plugins(name=code)` writes a plugin with these hooks for each name, and returns the flags that find them."""

    def make(**codes):
        for name, code in codes.items():
            module = f"from gym_core import hookimpl\n{textwrap.dedent(code)}"
            write({f".{name}/{name}/gym.yaml": f"hooks: {name}_hooks", f".{name}/{name}/{name}_hooks.py": module})
        return [word for name in codes for word in ("--search-dir", f".{name}")]

    return make


@pytest.fixture
def labelling(serve):
    """The command that runs the four tasks. The model repeats the prompt's last letter, unless `refused` has it."""
    rows = [{"input": f"{number} {said}", "answer": wanted} for number, (wanted, said) in enumerate(LABELS)]
    Path("tasks.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def reply(body):
        said = body["messages"][-1]["content"][-1]
        if said in command.refused:
            return 400, {"error": {"message": "No."}}
        time.sleep(command.delays.get(said, 0))
        return {"choices": [{"message": {"role": "assistant", "content": said}, "finish_reason": "stop"}]}

    class Command(list):
        refused, delays = "", {}

    flags = ["--environment", "exact_match", "--input", "tasks.jsonl", "--model-url", serve(reply).url]
    command = Command(["eval", "run", *flags, "--output", "out", "--json"])
    return command


def metrics_of(done):
    return json.loads(done.stdout)["environments"]["exact_match"].get("metrics", {})


def metrics_file(folder="out"):
    return json.loads(Path(folder, "rollouts_aggregate_metrics.json").read_text())[0]


@pytest.mark.parametrize("workers", [(), ("--workers", 2)])
def test_a_plugin_adds_a_metric_and_a_health_check_and_another_wraps_it(gym, plugins, labelling, workers):
    done = gym(*labelling, *plugins(scores=SCORES, percent=IN_PERCENT), *workers)
    expected = pytest.approx({"macro_f1": MACRO_F1, "pairs": 4, "macro_f1_percent": 60})
    assert metrics_of(done) == expected
    for part in ("agent_metrics", "key_metrics"):
        assert {name: metrics_file()[part][name] for name in metrics_of(done)} == expected
    assert json.loads(done.stdout)["health"]["issues"]["said_c"] == 1
    assert "It said c." in Path("out/rollout_verdicts.jsonl").read_text()


def test_the_summary_shows_the_metrics(gym, plugins, labelling):
    assert "metrics      macro_f1 0.600  pairs 4" in gym(*labelling[:-1], *plugins(scores=SCORES)).stdout


def test_a_resume_computes_the_metrics_from_all_rollouts_and_no_failure(gym, plugins, labelling):
    flags, labelling.refused = plugins(scores=SCORES, events=EVENTS), "c"
    assert metrics_of(gym(*labelling, *flags, status=1)) == {"macro_f1": 0.4, "pairs": 3}
    labelling.refused = ""
    assert metrics_of(gym(*labelling, *flags, "--resume")) == pytest.approx({"macro_f1": MACRO_F1, "pairs": 4})
    assert Path("events").read_text().splitlines() == [
        *("started out False 0 running", *["rollout"] * 4, "finished finished 3"),
        *("started out True 3 running", "rollout", "finished finished 4"),
    ]


def test_stored_runs_get_the_same_metrics_and_checks(gym, plugins, labelling):
    flags = plugins(scores=SCORES)
    for shard in ("0/2", "1/2"):
        gym(*labelling, "--shard", shard, "--output", f"part{shard[0]}")
    done = gym("eval", "aggregate", "part0", "part1", "--output", "joined", "--json", *flags)
    assert metrics_of(done) == pytest.approx({"macro_f1": MACRO_F1, "pairs": 4})
    assert metrics_file("joined")["key_metrics"]["macro_f1"] == pytest.approx(MACRO_F1)
    assert "said_c" in gym("eval", "health-check", "joined", *flags).stdout
    assert "said_c" not in gym("eval", "health-check", "joined").stdout
    gym("eval", "reverify", "joined", "--output", "again", *flags)
    assert metrics_file("again")["key_metrics"]["macro_f1"] == pytest.approx(MACRO_F1)


def test_a_plugins_check_can_be_ignored_and_a_typo_is_refused(gym, plugins, labelling):
    flags = plugins(scores=SCORES)
    assert "'said_c'?" in gym(*labelling, *flags, "--health-check-ignore", "saidc", status=2).stderr
    assert not Path("out").exists()
    done = gym(*labelling, *flags, "--health-check-ignore", "said_c")
    assert not json.loads(done.stdout)["health"]["issues"].get("said_c")


def test_plugins_are_called_in_order_of_priority_unless_they_ask_otherwise(gym, plugins, labelling):
    code = "@hookimpl({})\ndef gym_run_started(): open('order', 'a').write('{}')"
    options = {"a": "trylast=True", "b": "", "c": "", "d": "tryfirst=True"}
    gym(*labelling, *plugins(**{name: code.format(option, name) for name, option in options.items()}))
    assert Path("order").read_text() == "dbca"


WRAPPER = "@hookimpl(wrapper=True)\ndef gym_metrics():\n    "
BROKEN = {
    "start": ("@hookimpl\ndef gym_run_started(): 1 / 0", "ZeroDivisionError"),
    "exit": ("@hookimpl\ndef gym_rollout_finished(): raise SystemExit(3)", "SystemExit"),
    "end": ("@hookimpl\ndef gym_run_finished(): 1 / 0", "broken_hooks.py, line 3"),
    "metric_raises": ("@hookimpl\ndef gym_metrics(): 1 / 0", "ZeroDivisionError"),
    "not_finite": ("@hookimpl\ndef gym_metrics(): return {'x': float('nan')}", "finite number"),
    "no_dict": ("@hookimpl\ndef gym_metrics(): return 0.5", "must return a dict"),
    "our_name": ("@hookimpl\ndef gym_metrics(): return {'mean/reward': 1}", "has a metric with that name"),
    "their_name": ("@hookimpl(trylast=True)\ndef gym_metrics(): return {'pairs': 1}", "Two plugins give"),
    "before_yield": (f"{WRAPPER}1 / 0; yield", "ZeroDivisionError"),
    "after_yield": (f"{WRAPPER}(yield)[0].clear(); 1 / 0", "ZeroDivisionError"),
    "returns_nothing": (f"{WRAPPER}yield", "must return a list"),
    "yields_twice": (f"{WRAPPER}yield; yield", "only once"),
    "never_yields": (f"{WRAPPER}return []; yield", "must yield"),
    "generator": ("@hookimpl\ndef gym_metrics(): yield", "wrapper=True"),
    "older_wrapper": ("@hookimpl(hookwrapper=True)\ndef gym_metrics(): yield", "wrapper=True"),
    "argument": ("@hookimpl\ndef gym_metrics(rows): ...", "{'rows'}"),
    "no_function": ("@hookimpl\ndef gym_health_checks(): return {'x': 1}", "should be a function"),
    "check_raises": ("@hookimpl\ndef gym_health_checks(): return {'x': lambda one: 1 / 0}", "ZeroDivisionError"),
    "check_gives_true": ("@hookimpl\ndef gym_health_checks(): return {'x': lambda one: True}", "text or None"),
    "our_check": ("@hookimpl\ndef gym_health_checks(): return {'agent_turn_hollow': str}", "one with that name"),
}


@pytest.mark.parametrize(("code", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_hook_is_reported_once_and_changes_nothing_else(gym, plugins, labelling, code, message):
    done = gym(*labelling, *plugins(broken=code, scores=SCORES))
    assert done.stderr.count(message) == 1
    assert "Traceback" not in done.stderr
    assert metrics_of(done) == pytest.approx({"macro_f1": MACRO_F1, "pairs": 4})
    assert json.loads(done.stdout)["mean_reward"] == metrics_file()["agent_metrics"]["mean/reward"] == 0.75
    assert json.loads(done.stdout)["health"]["issues"]["said_c"] == 1


def test_a_hook_cannot_change_the_results(gym, plugins, labelling):
    code = """
        import contextlib

        def spoil(rollout):
            with contextlib.suppress(Exception):
                rollout.verdict.reward = 0
            rollout.response.output.clear()

        @hookimpl
        def gym_rollout_finished(rollout):
            spoil(rollout)

        @hookimpl
        def gym_health_checks():
            return {"spoiler": spoil}
    """
    done = gym(*labelling, *plugins(spoiler=code))
    assert json.loads(done.stdout)["mean_reward"] == 0.75
    assert json.loads(done.stdout)["health"] == json.loads(gym(*labelling, "--output", "plain").stdout)["health"]


def test_an_interrupted_run_still_ends_for_its_hooks(plugins, labelling):
    labelling.delays = {"c": 30}
    command = [Path(sys.executable).with_name("gym"), *labelling, *plugins(events=EVENTS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while not (Path("events").exists() and Path("events").read_text().count("rollout") == 3):
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert Path("events").read_text().splitlines()[-1] == "finished interrupted 3"


TRACKER = """
from pydantic import BaseModel
from gym_core import Exporter, hookimpl

class Notes(Exporter):
    class Config(BaseModel):
        notes_file: str = "notes"

    def export(self, run, path): ...

    @hookimpl
    def gym_run_finished(self, summary):
        open(self.config.notes_file, "w").write(str(summary.mean_reward))
"""


def test_an_exporters_hooks_run_only_if_it_is_named_as_a_tracker(gym, write, labelling):
    write({"mine/gym.yaml": "exporters: {notes: {target: 'note_taker:Notes'}}", "mine/note_taker.py": TRACKER})
    gym(*labelling, "--search-dir", "mine")
    assert not Path("notes").exists()
    gym(*labelling, "--tracker", "notes", "--output", "second", "+tracker_options.notes_file=other")
    assert Path("other").read_text() == "0.75"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--tracker", "csv"), "gym eval export csv"),
        (("--tracker", "wanbd"), "'wandb'?"),
        (("--tracker", "wandb", "+tracker_options.wandb_projet=x"), "'wandb_project'?"),
    ],
)
def test_a_wrong_tracker_is_refused_before_the_run(gym, labelling, flags, message):
    assert message in gym(*labelling, *flags, status=2).stderr
    assert not Path("out/rollouts.jsonl").exists()
