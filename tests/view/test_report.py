"""`gym view --html`."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path


class Report(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.data = json.loads(next(text for text in self.texts if text.startswith('{"format_version":1')))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_model_text_stays_data(gym, runs, hostile):
    done = gym("view", runs / "old", "--html", "out/report.html")
    assert done.stdout == "Wrote out/report.html: 1 run, with 80 of 80 transcripts.\n"
    report = Report("out/report.html")
    assert [one["type"] for tag, one in report.tags if tag == "script"] == ["application/json", "module"]
    assert [one.get("href") or one["src"] for _, one in report.tags if one.keys() & {"href", "src"}] == ["data:,"]
    assert "<!--" not in Path("out/report.html").read_text(encoding="utf-8")
    assert report.data["details"]["old"]["rollouts"][12]["steps"][1]["text"] == hostile


def test_a_limit_keeps_flipped_tasks_and_then_every_kind(gym, runs):
    done = gym("view", runs / "old", runs / "new", "--html", "r.html", "--max-transcripts", 21, "--json")
    assert json.loads(done.stdout) == {"html": "r.html", "runs": 2, "rollouts": 160, "transcripts": 42}
    data = Report("r.html").data
    kept = data["details"]["old"]["rollouts"]
    assert {one["task"] for one in kept} >= {10, 20, 30, 7, 14, 21, 28, 35, 3, 4, 5}
    assert data["details"]["old"]["overview"]["environments"][0]["summary"]["scored"] == 78
    assert [(one["baseline"], one["down"], one["up"]) for one in data["comparisons"]] == [("old", 3, 5)]


def test_no_key_is_in_it(gym, saying):
    secret = "sk-do-not-show-this-key"
    gym("eval", "run", "--environment", "calculator", "--limit", 1, *saying("1"), "--model-api-key", secret)
    gym("view", "--html", "r.html")
    assert Report("r.html").data["details"]["calculator"]["stored"] == 1
    assert secret not in Path("r.html").read_text(encoding="utf-8")


def test_a_failure_leaves_no_report_and_no_input_is_overwritten(gym, runs):
    shutil.copytree(runs / "old", "run")
    before = Path("run/rollouts.jsonl").read_bytes()
    assert "ends in .html" in gym("view", "run", "--html", "run/rollouts.jsonl", status=2).stderr
    assert Path("run/rollouts.jsonl").read_bytes() == before
    Path("run/rollouts.jsonl").write_bytes(b'{"torn\n' + before)
    assert "line 1 is torn" in gym("view", "+rollouts_jsonl_fpath=run", "+html=r.html", status=1).stderr
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_what_is_wrong_with_a_run_is_told_in_the_terminal_and_in_the_report(gym, runs):
    for name in ("good", "twice", "broken"):
        shutil.copytree(runs / "old", name)
    rows = Path("good/rollouts.jsonl").read_bytes().splitlines(keepends=True)
    Path("twice/rollouts.jsonl").write_bytes(b"".join(rows + rows[:2]))
    Path("broken/rollouts.jsonl").write_bytes(b"[]\n")
    told = gym("view", "good", "twice", "broken", "--html", "r.html").stderr
    (warning,) = Report("r.html").data["details"]["twice"]["overview"]["warnings"]
    assert "2 duplicate rollout(s)" in warning
    for words in (f"twice: {warning}", "broken is left out", "twice is not compared with good"):
        assert words in told
    gym("eval", "aggregate", "twice", "--output", "once", status=1)
    assert gym("view", "once", "--html", "r.html").stderr == ""
