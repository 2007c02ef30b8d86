import asyncio
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import snapshot_download

from gym_core import Request
from gym_plugins.models.local.model import Local

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def small():
    """One loaded model for most tests. Its batches are small, so that a few requests already queue."""
    model = Local(model=SMALL, max_batch_size=4, context_length=400, default_max_output_tokens=12)
    asyncio.run(model.start())
    yield model
    asyncio.run(model.close())


@pytest.fixture
def ask(small):
    """`ask(input, **parameters)` is the small model's response."""
    return lambda input, **parameters: asyncio.run(small.respond(Request(input=input, **parameters)))


@pytest.fixture
def checkpoint(tmp_path):
    """`checkpoint(config={...})` makes a folder of a Hub model, with those keys changed in each JSON file named."""

    def make(source=SMALL, **changes):
        folder = tmp_path / "checkpoint"
        folder.mkdir()
        for file in Path(snapshot_download(source, allow_patterns=["*.json", "*.txt", "model.safetensors"])).glob(
            "*.*"
        ):
            if file.stem in changes and file.suffix == ".json":
                (folder / file.name).write_text(json.dumps(json.loads(file.read_bytes()) | changes[file.stem]))
            else:
                (folder / file.name).symlink_to(file)
        return str(folder)

    return make


@pytest.fixture
def once():
    """`once(request, **options)` loads a model for one response."""

    async def respond(request, options):
        model = Local(**options)
        try:
            await model.start()
            return await model.respond(request)
        finally:
            await model.close()

    return lambda request, **options: asyncio.run(respond(request, options))


@pytest.fixture(scope="session")
def toy():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("toy.py"))))
