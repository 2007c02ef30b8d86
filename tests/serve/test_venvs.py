"""Requirements files, as uv reads them."""

import hashlib
import zipfile
from pathlib import Path

import pytest

from gym_core import GymError, cached_venv


def wheel(folder, version):
    Path(folder).mkdir(parents=True, exist_ok=True)
    file, info = Path(folder, f"riddle-{version}-py3-none-any.whl"), f"riddle-{version}.dist-info"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: riddle\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return file


def installed(*lines):
    python = cached_venv(Path("cache").absolute(), lines, folder=Path("plugin"))
    return next(python.parents[1].glob("lib/*/site-packages/riddle-*.dist-info")).stem.removeprefix("riddle-")


@pytest.fixture(autouse=True)
def wheels(write):
    write({"plugin/pins.txt": "riddle==1", "plugin/more/base.txt": "--constraint ../pins.txt\nriddle"})
    return [wheel("plugin/wheels", version) for version in (1, 2)]


def test_a_locked_file_keeps_each_hash_with_its_package(wheels):
    digest = hashlib.sha256(wheels[0].read_bytes()).hexdigest()
    assert installed("--no-index", "-f wheels", "riddle==1 \\", f"    --hash=sha256:{digest}", "    # via x") == "1"


def test_constraints_are_found_beside_their_file_and_a_change_to_them_is_seen(write):
    assert installed("--no-index", "--find-links=wheels", "--requirement more/base.txt") == "1"
    write({"plugin/pins.txt": "riddle==2"})
    assert installed("--no-index", "--find-links=wheels", "--requirement more/base.txt") == "2"


def test_the_index_that_is_named_first_wins(write):
    for name, version in (("z", 1), ("a", 2)):
        file = wheel(f"{name}/riddle", version)
        write({f"{name}/riddle/index.html": f'<a href="{file.name}">{file.name}</a>'})
    assert installed(*(f"--extra-index-url {Path(name).absolute().as_uri()}" for name in "za"), "riddle") == "1"


def test_a_file_that_includes_itself_is_read_once_and_a_missing_one_is_named(write):
    write({"plugin/loop.txt": "-r loop.txt\n--no-index\n-f ./wheels\nriddle"})
    assert installed("-r loop.txt") == "2"
    with pytest.raises(GymError, match=r"plugin/none\.txt"):
        installed("-c none.txt", "riddle")
