"""Carrying the agent's work to a verifier that has a machine of its own."""

import contextlib
import io
import tarfile
from collections.abc import Collection
from pathlib import Path

from gym_core import GymError, Workspace
from gym_plugins.hosts.harbor.config import Artifact
from gym_plugins.hosts.harbor.contents import MOST_FILES
from gym_plugins.hosts.harbor.reward import NoReward
from gym_plugins.hosts.harbor.staging import put_staged
from gym_plugins.hosts.harbor.unpacking import Escape, Unpacker
from gym_plugins.hosts.harbor.variables import hidden

MOST_BYTES = 256 << 20

_SECONDS = 120
# The first byte says what follows.
_PACK = """
source=$1; shift
if [ -d "$source" ]; then printf d; exec tar -cf - "$@" -C "$source" .
elif [ -f "$source" ]; then [ -x "$source" ] && printf x || printf f; exec cat < "$source"
fi"""


async def carry(artifact: Artifact, source: Workspace, target: Workspace, pass_env: Collection[str]) -> None:
    """One that does not exist is passed over. The model may have replaced `tar`, so its archive is not trusted."""
    command = ["sh", "-c", _PACK, "sh", artifact.source, *(f"--exclude={one}" for one in artifact.exclude)]
    packed = await source.run(command, timeout=_SECONDS, max_output_bytes=MOST_BYTES)
    kind, content = packed.stdout[:1], packed.stdout[1:]
    try:
        if packed.exit_code != 0:
            cause = hidden(packed.stderr, pass_env).decode(errors="replace").strip()[-3000:] or "it took too long"
            raise ValueError(f"it is larger than {MOST_BYTES >> 20} MB" if packed.overflowed else cause)
        if kind == b"d":
            await put_staged(target, lambda scratch: unpack(content, scratch / "files"), artifact.source)
        elif kind:
            await target.write(artifact.source, content)
            if kind == b"x":
                await target.run(["sh", "-c", 'chmod +x -- "$0"', artifact.source], timeout=_SECONDS)
    except (GymError, OSError, ValueError, RecursionError, tarfile.TarError) as error:
        cause = hidden(str(error).encode(errors="replace"), pass_env).decode()
        raise NoReward(f"the artifact {artifact.source} could not be copied: {cause}") from None


def unpack(archive: bytes, folder: Path) -> Path:
    """Return the folder. As in Harbor, special files and links that lead out are dropped."""
    unpacker, size = Unpacker(folder), 0
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        for count, member in enumerate(tar):
            name = member.name.removeprefix("./")
            with contextlib.suppress(Escape):
                if member.isdir():
                    unpacker.folder(name)
                elif member.issym():
                    unpacker.link(name, member.linkname)
                elif member.islnk():
                    size += unpacker.copy(name, member.linkname.removeprefix("./"))
                elif member.isfile() and (size := size + member.size) <= MOST_BYTES:
                    stream = tar.extractfile(member)
                    assert stream
                    unpacker.file(name, [stream.read()], is_program=bool(member.mode & 0o100))
            if count > MOST_FILES or size > MOST_BYTES or member.size < 0:
                raise ValueError(f"it has more than {MOST_FILES:,} files or {MOST_BYTES >> 20} MB")
    unpacker.finish()
    return folder
