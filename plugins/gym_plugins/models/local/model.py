"""The model type, as the event loop sees it. Nothing here imports torch, which takes seconds."""

from importlib.util import find_spec

from gym_core import Model, Request, Response
from gym_plugins.models.local.options import Options
from gym_plugins.models.local.worker import Worker

for _package in ("torch", "transformers"):
    if find_spec(_package) is None:  # Raised on import, where the registry answers with the command to install it.
        raise ModuleNotFoundError(f"No module named '{_package}'", name=_package)


class Local(Model):
    """Generates with transformers in a thread of this process. Concurrent requests share batches."""

    Config = Options
    resident = True
    _worker: Worker | None = None

    async def start(self) -> None:
        self._worker = self._worker or Worker(self.config)
        await self._worker.loaded()

    async def respond(self, request: Request) -> Response:
        if self._worker is None:
            raise RuntimeError("Await start() before the first request.")
        return await self._worker.respond(request, self.repeated)

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            await worker.stop()
