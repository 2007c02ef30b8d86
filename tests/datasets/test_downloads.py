"""Downloading a benchmark's files from servers that misbehave."""

import json
import os
import sys
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from gym_core import GymError
from tests.storages.fixtures import jsonl, parquet
from tests.storages.services import CUT, SIGNATURE, sha256

FILES = {f"{letter}.jsonl": jsonl({"input": letter, "answer": letter}).encode() for letter in "abc"}
HUB = "https://huggingface.co/datasets/org/exam/resolve"


def declare(source):
    Path("gym.yaml").write_text(json.dumps({"benchmarks": {"exam": {"environment": "exact_match", "source": source}}}))


@pytest.fixture
def site(bucket, waits):
    """Serves the files of the benchmark `exam`. `site.declare(pinned)` writes its manifest."""

    def declare_files(pinned=True, files=FILES):
        bucket.objects = {name[0]: data for name, data in files.items()}
        pins = {name: {"sha256": sha256(data)} if pinned else {} for name, data in files.items()}
        declare({"files": {name: {"url": f"{bucket.url}/{name[0]}", **pins[name]} for name in files}})

    bucket.declare = declare_files
    declare_files()
    return bucket


@pytest.fixture
def answers(run):
    return lambda **settings: "".join(one.task.answer for one in run(None, benchmark="exam", **settings).rollouts)


def asked(server):
    return "".join(one.path[1:] for one in server.asked)


@pytest.mark.parametrize(
    ("fault", "pauses"),
    [((429, b"", {"Retry-After": 20}), [20, 20]), ((503, b"", {"Retry-After": "soon"}), [1, 2]), (CUT, [1, 2])],
)
def test_a_passing_fault_is_waited_out(fault, pauses, site, answers, waits):
    site.fail("/b", fault, times=2)
    assert (answers(), asked(site), waits) == ("abc", "abbbc", pauses)


def test_retry_after_may_be_a_date(site, answers, waits):
    site.fail("/a", (429, b"", {"Retry-After": formatdate(time.time() + 250, usegmt=True)}))
    assert answers() == "abc"
    assert 100 < waits[0] <= 250


@pytest.mark.parametrize(
    ("fault", "message"), [((403, b""), r"HTTP 403\)"), ((429, b"", {"Retry-After": 3600}), "a wait of 3,600 s")]
)
def test_a_lasting_refusal_is_not_tried_again(fault, message, site, answers):
    site.fail("/a", fault)
    with pytest.raises(GymError, match=message):
        answers()
    assert asked(site) == "a"


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("allow_unpinned", [True, False])
def test_a_failed_download_keeps_the_files_before_it(pinned, allow_unpinned, site, answers):
    site.declare(pinned)
    site.fail("/c", (429, b""), times=5)
    with pytest.raises(GymError, match="HTTP 429"):
        answers()
    assert (answers(allow_unpinned=allow_unpinned), asked(site)) == ("abc", "abcccccc")
    assert [path.name for path in Path(os.environ["GYM_CACHE_DIR"]).glob(".gym-*")] == []


def test_a_login_page_in_place_of_a_file_with_no_checksum_is_not_kept(site, answers):
    site.declare(pinned=False)
    site.fail("/a", (200, b"<html>"))
    with pytest.raises(GymError, match="/a, line 1: not valid JSON"):
        answers()
    assert answers() == "abc"


def test_a_copy_stays_in_use_once_its_file_gets_the_right_checksum(site, answers):
    site.declare(pinned=False)
    answers()
    site.declare(pinned=True, files=FILES | {"b.jsonl": FILES["b.jsonl"].replace(b'"b"', b'"x"')})
    assert (answers(), asked(site)) == ("axc", "abcb")


def test_files_with_one_checksum_keep_their_own_unpinned_copies(site, answers, write):
    site.declare(files=dict.fromkeys(FILES, FILES["a.jsonl"]))
    write({f"copy/{name}": data.decode() for name, data in FILES.items()})
    assert answers(source="copy", allow_unpinned=True) == answers(allow_unpinned=True) == "abc"


def test_a_gated_file_comes_from_the_mirror_with_the_saved_login(hub, bucket, answers, waits, caplog):
    data = parquet({"input": "a", "answer": "a"})
    commit = hub.add("org/exam", {"data/my test.parquet": data}, gated=True)
    declare({"url": f"{HUB}/{commit}/data/my%20test.parquet", "sha256": sha256(data), "access": "Accept its terms."})
    with pytest.raises(GymError, match=r"\(HTTP 401\)\. It is gated\. Accept its terms\."):
        answers()
    Path(os.environ["HF_HOME"], "token").write_text(hub.TOKEN)  # This is what `hf auth login` writes.
    hub.fail("HEAD", (429, b"", {"Retry-After": 1}), times=2)
    bucket.fail("GET", (503, b""))
    bucket.fail("GET", CUT)
    assert answers() == "a"
    assert hub.asked[-1].token == hub.TOKEN
    assert not any(one.token for one in bucket.asked)
    assert SIGNATURE not in "".join(one.getMessage() for one in caplog.records if one.name.startswith("gym_core"))


def test_a_missing_pyarrow_is_named_before_the_download(hub, answers, monkeypatch):
    declare(f"{HUB}/main/test.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(GymError, match=r"needs pyarrow.*gym-core\[parquet\]"):
        answers()
    assert not hub.asked
