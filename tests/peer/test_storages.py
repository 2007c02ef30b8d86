"""What either tool stores in GitLab, the other finds. NeMo Gym reaches the test server through MLflow's client."""

from pathlib import Path

import pytest

from tests.storages.fixtures import bucket, configure, gitlab  # noqa: F401

pytestmark = [pytest.mark.peer, pytest.mark.offline]


def test_gitlab_both_ways(peer, gym, gitlab, write):  # noqa: F811
    configure(mlflow_tracking_token=gitlab.TOKEN)
    for version, sender, receiver in (("0.0.1", peer.gym, gym), ("0.0.2", gym, peer.gym)):
        write({"train.jsonl": f'{{"input": "{version}"}}\n'})
        named = ("--storage", "gitlab", "--name", "quiz", "--revision", version)
        sender("dataset", "upload", *named, "--input", "train.jsonl")
        receiver("dataset", "download", *named, "--artifact", "train.jsonl", "--output", "back.jsonl")
        assert Path("back.jsonl").read_bytes() == Path("train.jsonl").read_bytes()
