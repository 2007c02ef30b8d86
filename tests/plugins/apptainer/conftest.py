"""A real Apptainer, and an image that is made of this machine's own programs. No public registry is ever asked."""

import asyncio
import os
import shutil
import subprocess

import pytest

from gym_core import Limits
from gym_core.contracts.sandbox import admitted
from gym_plugins.sandboxes.apptainer.sandbox import Apptainer
from tests.plugins.containers.engines import BASES, _root_file_system


@pytest.fixture(scope="session")
def base_folder(tmp_path_factory):
    if os.geteuid() == 0 or not shutil.which("apptainer"):
        pytest.skip("needs Apptainer and an ordinary user: make test-apptainer")
    _root_file_system(folder := tmp_path_factory.mktemp("image") / "base")
    return folder


@pytest.fixture(scope="session")
def base_image(base_folder):
    subprocess.run(["apptainer", "--silent", "build", file := base_folder.with_suffix(".sif"), base_folder], check=True)
    return file


@pytest.fixture
def options(base_image):
    """The sandbox's options, with which every usual name stands for the tests' image."""
    return {"image": str(base_image), "images": dict.fromkeys(BASES, str(base_image)), "network": "none"}


@pytest.fixture
def within(options):
    """`within(use, limits, **options)` calls `use` with a new workspace, and returns its result."""

    async def main(use, limits, changes):
        sandbox = Apptainer(**options | changes)
        try:
            await sandbox.start()
            async with admitted(sandbox, limits) as workspace:
                return await use(workspace)
        finally:
            await sandbox.close()

    return lambda use, limits=None, **changes: asyncio.run(main(use, limits or Limits(), changes))
