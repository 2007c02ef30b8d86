"""Images: each becomes a SIF file once, in a cache that many processes and nodes may share."""

import asyncio
import contextlib
import fcntl
import hashlib
import logging
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path

from gym_core import GymError, Machine, Unavailable, scratch_folder
from gym_plugins.sandboxes.apptainer.container import Container, Network
from gym_plugins.sandboxes.apptainer.dockerfile import Dockerfile, Image, Run
from gym_plugins.sandboxes.apptainer.runtime import Holder, Runtime
from gym_plugins.sandboxes.bubblewrap import Child
from gym_plugins.sandboxes.containers import REFERENCE, folder_digest

log = logging.getLogger(__name__)

_BUILD_LIMITS = Machine(memory_mb=1 << 30, processes=4096)
# If its input closes with no line, the run was killed, and what writes to the folder needs a moment to end.
_REMOVE = 'printf .; read -r _ || sleep 3; chmod -R u+rwX "$1"; rm -rf "$1"'
_OFFLINE_ADVICE = (
    "On a node with no network, run once where there is one, with the same cache folder. "
    "Or give a .sif file for this name in sandbox_options.images."
)


def locate(name: str) -> str | Path:
    """Return the absolute path of a local image, or else a reference with its registry and its tag."""
    reference = name.removeprefix("docker://")
    if reference == name and (name.endswith(".sif") or name.startswith(("/", ".", "~"))):
        if not (path := Path(name).expanduser().resolve()).exists():
            raise GymError(f"the image {path} does not exist")
        return path
    if not re.fullmatch(REFERENCE, reference):
        raise GymError(
            f"{name!r} is not a docker:// reference, a .sif file, or a folder's path that starts with / or ."
        )
    if not re.match(r"(localhost|[^/]*[.:][^/]*)/", reference):
        reference = f"docker.io/{reference}"
    reference = re.sub(r"^docker\.io/([^/]*)$", r"docker.io/library/\1", reference)
    if "@" in reference:
        return re.sub(r":[^/@]*@", "@", reference)  # Apptainer refuses a tag beside a digest.
    return reference if ":" in reference.rpartition("/")[2] else f"{reference}:latest"


class Images:
    """The images of one run. One that could not be converted or built is not tried again."""

    def __init__(
        self, runtime: Runtime, cache: Path, replacements: Mapping[str, str], build_network: Callable[[], Network]
    ) -> None:
        self._runtime, self._cache, self._build_network = runtime, cache, build_network
        self._replacements = {locate(name): locate(image) for name, image in replacements.items()}
        self._jobs: dict[tuple[str | Path, bool], asyncio.Task[Image]] = {}

    async def named(self, name: str, seconds: float) -> Image:
        source = self._replacements.get(located := locate(name), located)
        return await self._once(source, False, lambda: self._convert(source, seconds))

    async def built(self, context: Path, seconds: float) -> Image:
        return await self._once(context, True, lambda: self._build(context, seconds))

    async def _once(self, source: str | Path, is_context: bool, obtain: Callable[[], Awaitable[Image]]) -> Image:
        async def job() -> Image:
            try:
                return await obtain()
            except (GymError, OSError) as error:
                raise GymError(f"There is no image for {source}: {error}") from None
            except Unavailable:  # The fault may pass.
                del self._jobs[source, is_context]
                raise

        if (source, is_context) not in self._jobs:
            self._jobs[source, is_context] = asyncio.create_task(job())
        return await asyncio.shield(self._jobs[source, is_context])

    async def close(self) -> None:
        for job in self._jobs.values():
            job.cancel()
        await asyncio.gather(*self._jobs.values(), return_exceptions=True)

    async def _convert(self, source: str | Path, seconds: float) -> Image:
        async def make(file: Path, scratch: Path) -> None:
            await self._runtime.build(
                file, source if isinstance(source, Path) else f"docker://{source}", scratch=scratch
            )

        if isinstance(source, str):
            try:
                file = await self._cached(source, source, make, seconds)
            except GymError as error:
                raise GymError(f"{error}\n{_OFFLINE_ADVICE}") from None
        elif source.is_dir():
            file = await self._cached(source.name, await asyncio.to_thread(_stamp, source), make, seconds)
        else:
            file = source
        return await self._inspect(file)

    async def _inspect(self, file: Path) -> Image:
        config = await asyncio.to_thread(self._runtime.docker_config, file)
        holder = await Holder.start(self._runtime, file, (), host_network=False, keeps_changes=False)
        try:
            env = holder.variables()
        finally:
            await holder.close()
        for name, _, value in (one.partition("=") for one in config.get("Env") or ()):
            # A definition file may override Docker's value. But Apptainer's shell garbles one that needs quoting.
            if name not in env or re.search(r"""[$`"\\\n\t]""", value):
                env[name] = value
        entrypoint = words if any(words := config.get("Entrypoint") or ()) else ()
        return Image(file, env, config.get("WorkingDir") or "", config.get("User") or "root", entrypoint)

    async def _build(self, context: Path, seconds: float) -> Image:
        """Return the image of a Dockerfile. If that only copies files, each container does so, and nothing is built."""
        name = (await asyncio.to_thread(Dockerfile, context, Image(Path()))).base_name
        image = (await asyncio.to_thread(Dockerfile, context, await self.named(name, seconds))).image
        if not any(isinstance(step, Run) for step in image.steps):
            return image

        async def make(file: Path, scratch: Path) -> None:
            root = scratch / "root"
            await self._runtime.build("--sandbox", root, image.root, scratch=scratch)
            unpacked = replace(image, root=root)
            await (await Container.start(self._runtime, unpacked, _BUILD_LIMITS, self._build_network())).close()
            # Apptainer reads the folder as the user, who is not root outside the container.
            await asyncio.to_thread(lambda: subprocess.run(["chmod", "-R", "u+rX", root]))
            await self._runtime.build(file, root, scratch=scratch)

        digest = await asyncio.to_thread(folder_digest, context, [_stamp(image.root)])
        return replace(image, root=await self._cached("build", digest, make, seconds), steps=())

    async def _cached(self, name: str, key: str, make: Callable[[Path, Path], Awaitable[None]], seconds: float) -> Path:
        """Return the cache's file for `key`. If there is none, `make` gets a path for it and a temporary folder."""
        digest = hashlib.sha256(os.fsencode(f"{platform.machine()} {key}")).hexdigest()[:32]
        file = self._cache / f"{re.sub(r'[^A-Za-z0-9.]+', '-', name.rpartition('/')[2])[:60]}-{digest}.sif"
        if file.exists():
            return file
        self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with _locked(file.with_suffix(".lock")):
            if not file.exists():
                log.info("Making the image %s", file)
                async with _scratch(self._cache) as drafts, _scratch(Path(tempfile.gettempdir())) as scratch:
                    try:
                        await asyncio.wait_for(make(drafts / "image.sif", scratch), seconds)
                    except TimeoutError:
                        raise GymError(f"making it took more than {seconds:g} s") from None
                    await asyncio.to_thread(_publish, drafts / "image.sif", file)
        return file


@contextlib.asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """Wait for others who make the same image. Where the file system has no locks, each makes it for itself."""
    with path.open("ab") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                await asyncio.sleep(0.2)
                continue
            except OSError as error:
                log.debug("Cannot lock %s: %s", path, error)
            break
        yield


def _publish(draft: Path, file: Path) -> None:
    """Give a finished image its name. One that is there already stays, since other nodes may have it mounted."""
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    try:
        file.hardlink_to(draft)
    except OSError:  # It exists, or the file system has no links.
        if not file.exists():
            draft.rename(file)


@contextlib.asynccontextmanager
async def _scratch(parent: Path) -> AsyncIterator[Path]:
    """Yield a new folder, which another process removes after the block, or after kill -9."""
    with scratch_folder(parent) as folder:
        remover = await Child.start(["/bin/sh", "-c", f"exec 2>&-; {_REMOVE}", "sh", str(folder)], {"PATH": os.defpath})
        try:
            yield folder
        finally:
            remover.stdin.write(b"\n")
            await remover.wait()
            await remover.close()


def _stamp(path: Path) -> str:
    """Return a text that changes whenever a file, or anything in a folder, does."""
    listed = ((one, one.lstat()) for one in (path, *sorted(path.rglob("*"))))
    return repr([(str(one), facts.st_mode, facts.st_size, facts.st_mtime_ns) for one, facts in listed])
