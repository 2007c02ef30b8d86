"""What the core does for every exporter."""

import hashlib
import json
import os
from pathlib import Path

import filelock
import pytest

PLUGIN = {
    "gym.yaml": """
        exporters:
          notes: {target: "mine:Notes", description: A file}
          pages: {target: "mine:Pages", description: A folder}
          post: {target: "mine:Post", description: A service}
          lazy: {target: "mine:Lazy", description: Never runs}
        """,
    "mine.py": """
        import os, signal
        from pydantic import BaseModel, SecretStr
        from gym_core import Exporter

        class Notes(Exporter):
            suffix = ".txt"

            class Config(BaseModel):
                text: str = "fine"
                post_token: SecretStr | None = None

            def export(self, run, path):
                print("chatter")
                token = self.config.post_token and self.config.post_token.get_secret_value()
                if self.config.text != "nothing":
                    (path / "page" if path.is_dir() else path).write_text(self.config.text)
                if self.config.text == "fail":
                    raise RuntimeError(f"refused {token}")
                if self.config.text == "stop":
                    os.kill(os.getpid(), signal.SIGTERM)
                return {"link": f"see {token}"}

        class Pages(Notes):
            suffix = ""

        class Post(Notes):
            suffix = None

        class Lazy(Post):
            async def export(self, run, path): ...
        """,
}


@pytest.fixture(autouse=True)
def _plugin(write):
    write(PLUGIN)


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in Path(folder).rglob("*") if "pyc" not in str(file)}


def test_exporters_are_listed_and_shown(gym):
    names = {row["name"] for row in json.loads(gym("list", "exporters", "--json").stdout)}
    assert names >= {"atif", "inspect", "csv", "parquet", "sft", "dpo", "mlflow", "wandb", "notes"}
    shown = gym("list", "exporters", "mlflow").stdout
    assert "mlflow_tracking_uri: string" in shown and "gym eval export mlflow" in shown


def test_the_receipt_says_what_went_where_and_holds_no_secret(run, export, write):
    env = "post_token: ${vault}\nvault: hunter2hunter2\ntext: low\npolicy_api_key: ${oc.env:NO_SUCH_VARIABLE}"
    write({"env.yaml": env})
    receipt = export("notes", run, "+text=high")
    assert (run / "rollouts_notes.txt").read_text() == "high"
    assert json.loads((run / "rollouts_notes_export_done").read_text()) == receipt
    assert receipt["format_version"] == 1
    assert receipt["rollouts_sha256"] == hashlib.sha256((run / "rollouts.jsonl").read_bytes()).hexdigest()
    assert receipt["options"] == {"text": "high", "post_token": "****"}
    assert receipt["result"] == {"link": "see ****"}


@pytest.mark.parametrize(
    ("words", "made"),
    [
        ("run", "run/rollouts_atif/0-0.json"),
        ("run notes -o new/folder", "new/folder/rollouts_notes.txt"),
        ("--format atif --rollouts run/rollouts.jsonl --output-dir out --session-id 7", "out/0-0.json"),
        ("+rollouts_jsonl_fpath=run +output_dirpath=out +session_id=7 +agent_version=1.5", "out/0-0.json"),
    ],
)
def test_spellings(run, gym, words, made):
    assert "Wrote" in gym("eval", "export", *words.split()).stdout
    assert Path(made).is_file()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "Name the run"),
        ("parqet run", 2, "Did you mean 'parquet'?"),
        ("csv results/none", 2, "does not exist"),
        ("sft run +min_rewad=1", 2, "Did you mean 'min_reward'?"),
        ("mlflow results/none", 2, "'mlflow_tracking_uri' is missing"),
        ("post run -o out", 2, "takes no --output"),
        ("notes run -o run/rollouts_failures.jsonl --overwrite", 2, "would replace a file of the run"),
        ("pages run -o . --overwrite", 2, "would replace a file of the run"),
        ("pages run -o mine.py --overwrite", 2, "is not a folder"),
        ("notes run -o mine.py/inside.txt", 1, "Cannot write"),
        ("notes run +text=nothing", 1, "wrote nothing"),
        ("lazy run", 1, "plain def"),
        ("csv mine.py", 1, "not JSON Lines"),
        ("pages run -o new/deep +text=fail +post_token=hunter2hunter2", 1, "RuntimeError: refused ****"),
        ("post run +text=fail", 1, "RuntimeError: refused"),
        ("notes run +text=stop", 143, ""),
    ],
)
def test_a_refused_or_failed_export_leaves_nothing(run, gym, gym_process, words, status, message):
    if status == 143:  # The exporter sends a signal to its own process.
        gym = gym_process
    before = contents(".")
    assert message in gym("eval", "export", *words.split(), status=status).stderr
    assert contents(".") == before


@pytest.mark.parametrize("exporter", ["notes", "pages", "post"])
def test_an_export_is_replaced_only_when_asked_and_only_by_a_whole_one(run, gym, export, exporter):
    export(exporter, run)
    before = contents(run)
    assert "--overwrite" in gym("eval", "export", exporter, run, status=1).stderr
    gym("eval", "export", exporter, run, "--overwrite", "+text=fail", status=1)
    assert contents(run) == before
    export(exporter, run, "--overwrite", "+text=second")
    assert contents(run).keys() == before.keys()
    assert (b"second" in contents(run).values()) == (exporter != "post")


def test_a_folder_that_is_no_export_is_never_replaced(run, gym, write):
    write({"thesis/draft.txt": "years of work"})
    assert "not empty" in gym("eval", "export", "pages", run, "-o", "thesis", "--overwrite", status=1).stderr
    assert contents("thesis") == {Path("thesis/draft.txt"): b"years of work"}


def test_a_damaged_line_stops_the_export(run, gym):
    with (run / "rollouts.jsonl").open("a") as file:
        file.write('{"torn\n')
    before = contents(run)
    assert "line 15 is torn" in gym("eval", "export", run, status=1).stderr
    assert contents(run) == before


def test_a_live_run_is_refused_and_a_killed_one_is_flagged(run, gym):
    record = run / "rollouts_run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"status": "running"}))
    with filelock.FileLock(run / ".rollouts.lock"):
        assert "still being written" in gym("eval", "export", "notes", run, status=2).stderr
    assert "did not finish" in gym("eval", "export", "notes", run).stderr


def test_a_missing_extra_names_its_install_command(run, gym_process, write):
    write({"absent/mlflow.py": "raise ModuleNotFoundError(name='mlflow')"})
    words = ["eval", "export", "mlflow", run, "+mlflow_tracking_uri=unused"]
    done = gym_process(*words, status=1, env=os.environ | {"PYTHONPATH": "absent"})
    assert 'pip install "gym-core[mlflow]"' in done.stderr


def test_mlflow_has_the_address_in_its_variable_too_since_its_3_0_sends_files_there(run, gym_process, write):
    write({"telling/mlflow.py": "import os\nraise RuntimeError('Files go to ' + os.environ['MLFLOW_TRACKING_URI'])"})
    words = ["eval", "export", "mlflow", run, "+mlflow_tracking_uri=ours"]
    done = gym_process(*words, status=1, env=os.environ | {"PYTHONPATH": "telling", "MLFLOW_TRACKING_URI": "another"})
    assert "Files go to ours" in done.stderr
