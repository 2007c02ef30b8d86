"""For the tests of storages, here and in their plugins. No test with these can reach a real service."""

import io
import json
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.storages import services

__all__ = ["bucket", "cli", "gitlab", "hub", "waits"]


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(*rows):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), file := io.BytesIO())
    return file.getvalue()


def on_disk():
    """All that is below the working directory, hidden or not."""
    return sorted(str(path) for path in Path().rglob("*") if path.name != "env.yaml")


def configure(**options):
    with Path("env.yaml").open("a") as file:
        file.writelines(f"{key}: {value}\n" for key, value in options.items())


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, which are recorded and not taken."""
    asked = []
    monkeypatch.setattr(subprocess, "time", SimpleNamespace(sleep=time.sleep))  # It sleeps while a child ends.
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked


@pytest.fixture
def bucket():
    yield (server := services.Bucket())
    server.stop()


@pytest.fixture
def hub(bucket, monkeypatch, tmp_path_factory):
    from huggingface_hub import constants

    home, server = tmp_path_factory.mktemp("hf"), services.Hub(bucket)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(home))
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    # The client has read its variables by now.
    for name, value in {"HF_TOKEN_PATH": str(home / "token"), "HF_HUB_OFFLINE": False}.items():
        monkeypatch.setattr(constants, name, value)
    yield server
    server.stop()


@pytest.fixture
def gitlab(bucket, monkeypatch):
    """Its address is in env.yaml, and its token in the environment."""
    server = services.GitLab(bucket)
    configure(mlflow_tracking_uri=server.uri)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", server.TOKEN)
    yield server
    server.stop()


@pytest.fixture
def cli(gym):
    """`cli("dataset rm --yes")` is the fixture `gym` with its words in one string. `typed` is what a terminal gives."""

    def run(words, status=0, typed=None, **options):
        keyboard = {} if typed is None else {"input": typed, "is_terminal": True}
        return gym(*words.split(), status=status, **keyboard, **options)

    return run
