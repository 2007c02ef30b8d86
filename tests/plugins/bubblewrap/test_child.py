import asyncio
import io
import os

import pytest
import uvloop

from gym_plugins.sandboxes.bubblewrap.child import Child


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_each_pipe_is_closed_once(run, monkeypatch):
    closed_twice = []

    class Watched(io.FileIO):
        def close(self):
            try:
                super().close()
            except OSError as error:
                closed_twice.append(error)

    async def open_files_after_a_program():
        await (await Child.start(["/bin/sh", "-c", "printf .; read line"], {})).close()
        await asyncio.sleep(0.05)
        return len(os.listdir("/dev/fd"))  # noqa: PTH208

    async def main():
        assert await open_files_after_a_program() >= await open_files_after_a_program()

    monkeypatch.setattr(os, "fdopen", lambda number, mode, _, closefd=True: Watched(number, mode, closefd))
    run(main())
    assert not closed_twice
