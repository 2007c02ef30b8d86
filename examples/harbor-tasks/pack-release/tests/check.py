import tarfile
from pathlib import Path

PROJECT = Path("/app/project")  # This machine's own copy, which the agent has not touched.
NAMES = [".tallyrc", "README.txt", "bin/tally.sh", "docs/build.txt", "docs/scratch.txt", "docs/usage.txt"]

with tarfile.open("/app/tally-1.0.tar.gz", "r:gz") as archive:
    members = {member.name.removeprefix("./"): member for member in archive}
    files = sorted(name for name, member in members.items() if not member.isdir())
    assert files == [f"tally-1.0/{name}" for name in NAMES], f"wrong files: {files}"
    assert "tally-1.0/scratch" not in members, "the folder scratch is in the archive"
    for name in NAMES:
        assert archive.extractfile(members[f"tally-1.0/{name}"]).read() == (PROJECT / name).read_bytes(), name
    assert members["tally-1.0/bin/tally.sh"].mode & 0o100, "bin/tally.sh is not executable"
