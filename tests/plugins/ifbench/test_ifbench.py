import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

import gym_core
from gym_plugins.benchmarks.ifbench import install

PYTHON = Path(__file__).parents[3] / "build/ifbench/bin/python"
PINNED = install.PACKAGE.rpartition("@")[2]
PUBLISHED = "c94da0204a1552be9e5c206b732e29f7d279f0c7"
"""The commit that added the published verdicts."""


def run(gym, replies, *arguments, status=0):
    Path("replies.jsonl").write_text("".join(json.dumps({"response": one}) + "\n" for one in replies))
    model = ["--model-type", "replay", "--model", "replies.jsonl", "+model_options.match=order"]
    return gym("eval", "run", *arguments, *model, "--output", "out.jsonl", status=status)


def rollouts():
    return sorted(gym_core.read_rollouts("out.jsonl"), key=lambda rollout: rollout.task_index)


@pytest.fixture
def faulty_checkers(gym, write, monkeypatch):
    """Runs replies against a package whose checker can be made to fail in each way."""
    write(
        {
            "site/langdetect.py": "class DetectorFactory: pass",
            "site/nltk.py": """
                import os, types
                data = types.SimpleNamespace(path=[])
                def sent_tokenize(text): os.stat(data.path[0] + "/punkt_tab")
                pos_tag = len
                corpus = types.SimpleNamespace(stopwords=types.SimpleNamespace(words=len))
                """,
            "site/ifbench/instructions_registry.py": """
                import os, random
                class Starts:
                    def __init__(self, name): pass
                    def build_description(self, word=None): self.word = word or random.choice(["a", "b"])
                    def check_following(self, text):
                        while text == "hang": pass
                        if text == "lose data": raise LookupError("Resource not found")
                        if text == "die": os._exit(3)
                        if text == "break": self.word = None
                        return text.strip(".").split()[0] == self.word + ""
                INSTRUCTION_DICT = {"starts": Starts}
                """,
            "data/punkt_tab": "",
        }
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))

    def play(*replies, status=0, **row):
        task = {"prompt": "Say yes.", "instruction_id_list": ["starts"], "kwargs": [{"word": "yes", "N": None}], **row}
        Path("tasks.jsonl").write_text("".join(json.dumps(task | {"key": key}) + "\n" for key in range(len(replies))))
        options = {"python": sys.executable, "nltk_data": "data", "timeout": 0.2}
        flags = [f"+environment_options.{name}={value}" for name, value in options.items()]
        flags += ["--environment", "ifbench_checkers", "--input", "tasks.jsonl", "--concurrency", 1]
        return run(gym, replies, *flags, status=status)

    return play


def test_a_reply_on_which_a_checker_raises_or_hangs_stays_in_the_mean(faulty_checkers):
    faulty_checkers("yes", "Sure:\n**yes**", "no", " ", "...", "hang", "...\nyes", "yes\n...")
    details = [one.verdict.details for one in rollouts()]
    assert [one.reward for one in rollouts()] == [1, 1, 0, 0, 0, 0, 1, 1]
    assert [one["prompt_strict"] for one in details] == [1, 0, 0, 0, 0, 0, 1, 1]
    assert [one["checker_raised"] for one in details] == [0, 0, 0, 0, 1, 1, 0, 0]
    assert details[4]["checker_errors"] == ["starts: IndexError: list index out of range"]


@pytest.mark.parametrize("reply", ["lose data", "die", "break"])
def test_a_broken_checker_is_a_failure(faulty_checkers, reply):
    faulty_checkers(reply, "yes", status=None)
    assert [(one.task_index, one.reward) for one in rollouts() if not one.failure] == [(1, 1)]
    assert len(list(gym_core.read_rows(Path("out_failures.jsonl")))) >= 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"instruction_id_list": ["ends"]}, "no instruction 'ends'"),
        ({"kwargs": [{}]}, "draw at random"),
        ({"kwargs": [{"word": 3}]}, "raises TypeError"),
        ({"kwargs": []}, "one entry for each id"),
    ],
)
def test_a_row_that_cannot_be_checked_is_refused(faulty_checkers, row, message):
    assert message in faulty_checkers("yes", status=1, **row).stderr


@pytest.mark.parametrize(
    ("file", "message"),
    [("data/punkt_tab", "lacks NLTK's punkt_tab"), ("site/ifbench/instructions_registry.py", "cannot import IFBench")],
)
def test_a_run_without_the_checkers_or_their_data_is_refused(faulty_checkers, file, message):
    Path(file).unlink()
    assert message in faulty_checkers("yes", status=1).stderr


def test_nltks_data_is_downloaded_once_and_only_with_its_checksum(monkeypatch, tmp_path):
    Path("corpora").mkdir()
    with zipfile.ZipFile("corpora/stopwords.zip", "w") as archive:
        archive.writestr("stopwords/english", "the")
    checksum = hashlib.sha256(Path("corpora/stopwords.zip").read_bytes()).hexdigest()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setattr(install, "NLTK_URL", f"http://127.0.0.1:{server.server_port}")
        for packages, message in [({"corpora/stopwords": "0" * 64}, "SHA-256 is not"), ({"corpora/none": ""}, "404")]:
            monkeypatch.setattr(install, "NLTK_PACKAGES", packages)
            with pytest.raises(gym_core.GymError, match=f"{message}.*nltk_data=FOLDER"):
                install.nltk_folder(None)
        monkeypatch.setattr(install, "NLTK_PACKAGES", {"corpora/stopwords": checksum})
        install.nltk_folder(None)
        server.shutdown()
    assert (install.nltk_folder(None) / "corpora/stopwords/english").read_text() == "the"


@pytest.fixture
def checkers_of(write, monkeypatch):
    """`checkers_of(commit)` returns the flags of a run with the authors' checkers of that commit."""
    clone, data = os.environ.get("GYM_IFBENCH_CHECKOUT"), os.environ.get("NLTK_DATA")
    if not (clone and data):
        pytest.skip("needs a clone of allenai/IFBench in GYM_IFBENCH_CHECKOUT, and NLTK's data in NLTK_DATA")

    def flags(commit):
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["git", "-C", clone, "archive", commit]))) as tar:
            tar.extractall("site", filter="data")
        if commit == PUBLISHED:  # It is not yet a package, and loads a model of spaCy's that it never uses.
            write(
                {
                    "site/ifbench/instructions_registry.py": "from instructions_registry import INSTRUCTION_DICT",
                    "site/spacy/__init__.py": "load = len",
                    "site/spacy/cli.py": "download = len",
                }
            )
        monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
        return [
            "--benchmark",
            "ifbench",
            f"+environment_options.python={PYTHON}",
            f"+environment_options.nltk_data={data}",
        ]

    return flags


@pytest.mark.hosting
@pytest.mark.parametrize("commit", [PUBLISHED, PINNED])
def test_the_published_verdicts(gym, shared, checkers_of, commit):
    folder = shared / "data/ifbench"
    published = {way: list(gym_core.read_rows(folder / f"eval_results_{way}.jsonl.gz")) for way in ("strict", "loose")}
    # When the responses were recorded, the prompts 268 to 274 were one, with the instruction of the last.
    rows = [row for row in gym_core.read_rows(folder / "IFBench_test.jsonl.gz") if not 268 <= int(row["key"]) < 274]
    assert [row["instruction_id_list"] for row in rows] == [one["instruction_id_list"] for one in published["strict"]]
    if commit == PUBLISHED:  # Its checker replaces this start of 0 with a random one, for which we refuse a row.
        next(row for row in rows if row["key"] == "286")["kwargs"][0]["n_start"] = 1
    Path("source.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = [*checkers_of(commit), "--source", "source.jsonl", "--allow-unpinned"]
    run(gym, [one["response"] for one in published["strict"]], *flags)
    metrics = json.loads(Path("out_aggregate_metrics.json").read_text())[0]["agent_metrics"]
    for (way, theirs), total in zip(published.items(), [77, 88], strict=True):
        ours = [one.verdict.details[f"followed_{way}"] for one in rollouts()]
        assert [place for place, one in enumerate(theirs) if one["follow_instruction_list"] != ours[place]] == []
        assert metrics[f"mean/prompt_{way}"] == pytest.approx(total / 294)
        assert metrics[f"instruction_level/{way}"] == pytest.approx(sum(map(sum, ours)) / sum(map(len, ours)))


@pytest.mark.hosting
def test_odd_replies_to_every_prompt_are_scored(gym, shared, checkers_of):
    odd = ["...", "?! . \n\n ,", "1", '""', "*", "😀", "a\0b\ud800", "\n-\n", '"' + "x," * 70_000, "日本語。"]
    flags = [*checkers_of(PINNED), "--source", shared / "data/ifbench/IFBench_test.jsonl.gz", "--num-repeats", len(odd)]
    run(gym, [odd] * 300, *flags)
    scored = [one for one in rollouts() if not one.failure]
    assert len(scored) == 3000
    assert any(one.verdict.details["checker_raised"] for one in scored)


@pytest.mark.hosting
@pytest.mark.parametrize(("commit", "agreeing"), [(PUBLISHED, 0), (PINNED, 5)])
def test_the_pinned_commit_has_fixed_wrong_verdicts(gym, checkers_of, commit, agreeing):
    """The right rewards are model-labelled."""
    cases = [
        ("words:words_position", {"keyword": "vibrant"}, "A vibrant town has vibrant streets.", 1),
        ("words:keywords_specific_position", {"keyword": "giggle", "n": 1, "m": 3}, "Well, they giggle a lot.", 1),
        ("count:pronouns", {"N": 3}, "Someone saw this, and nobody minded.", 1),
        ("sentence:keyword", {"word": "art", "N": 1}, "The party starts.", 0),
        ("count:person_names", {"N": 1}, "Available in Miami.", 0),
    ]
    rows = [{"prompt": name, "instruction_id_list": [name], "kwargs": [arguments]} for name, arguments, *_ in cases]
    Path("source.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run(gym, [case[2] for case in cases], *checkers_of(commit), "--source", "source.jsonl", "--allow-unpinned")
    assert sum(one.reward == case[3] for one, case in zip(rollouts(), cases, strict=True)) == agreeing
