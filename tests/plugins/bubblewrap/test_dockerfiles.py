"""Reading a Dockerfile that runs nothing."""

import contextlib
import shlex
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from gym_core import GymError, Machine
from gym_plugins.sandboxes.bubblewrap.dockerfile import read_contents

CLEAN = "FROM debian:12\nWORKDIR /srv\nENV A=1 B=two\nCOPY a.txt data/\n"
ONE_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(write):
    write({"env/a.txt": "a", "env/b.txt": "b", "env/src/deep/c": "c", "outside": ""})

    def read(text):
        Path("env/Dockerfile").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_contents(Machine(context=Path("env")), {"PATH": "/bin"})

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN + "ENTRYPOINT []",
        "\ufeff" + CLEAN.rstrip(),
        b"# caf\xe9\n" + CLEAN.encode(),
        '# syntax=docker/dockerfile:1\n\n  from --platform=linux/amd64 debian:12 AS x\nworkdir\t"/srv/"\nENV A 1\n'
        'ENV \\ \n  # why\n  B="two"\nCOPY --chown=1:1 ["a.txt", "./data/"]\nCMD ["bash"]',
    ],
)
def test_it_is_read_however_it_is_written(read, text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    ("copy", "paths"),
    [
        ("a.txt /new", ["/new"]),
        ("a.txt /tmp", ["/tmp/a.txt"]),
        ("*.txt .", ["/srv/a.txt", "/srv/b.txt"]),
        ("src /app", ["/app/deep", "/app/deep/c"]),
        ("/a.txt ${MISSING:-/x}/../../y/", ["/y/a.txt"]),
    ],
)
def test_where_files_go(read, copy, paths):
    assert [str(one.path) for one in read(f"FROM debian\nWORKDIR /srv\nCOPY {copy}").files] == paths


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("RUN true", "RUN on line 2 .* container engine"),
        ('ENTRYPOINT ["/start.sh"]', "ENTRYPOINT on line 2 .* container engine"),
        ("USER me", "USER on line 2"),
        ("FROM debian", "a second stage"),
        ("COPY --from=x a b", "--from=x needs"),
        ("ADD https://example.invalid/a /a", "a download"),
        ("COPY missing /a", "there is no missing"),
        ("COPY ../outside /a", "leads out of"),
        ("COPY link /a", "leads out of"),
        ("COPY . /a", "leads out of"),
        ('ENV A="b', "not closed"),
    ],
)
def test_the_rest_is_refused_by_name(read, line, message):
    Path("env/link").symlink_to("../outside")
    with pytest.raises(GymError, match=message):
        read(f"FROM debian\n{line}")


@ONE_FOLDER
@given(st.text(" \t\"'$\\{}=#aé", max_size=12))
def test_a_quoted_value_comes_back(read, value):
    assert read(f"FROM debian\nENV A={shlex.quote(value)} B=$PATH").env == {"PATH": "/bin", "A": value, "B": "/bin"}


WORDS = ["\nCOPY ", "\nENV ", "\nWORKDIR ", "\nFROM ", "\nADD ", "a.txt", "src", "..", "--chmod=", *' /*[]"$\\{}=,\0']


@ONE_FOLDER
@given(st.lists(st.sampled_from(WORDS), max_size=12))
def test_anything_is_read_or_refused(read, words):
    with contextlib.suppress(GymError):
        plan = read("FROM debian\nCOPY a.txt /" + "".join(words))
        assert all(one.source.is_relative_to(Path("env").resolve()) and one.path.is_absolute() for one in plan.files)
