#!/bin/sh
python3 - <<'END'
from pathlib import Path

seen = set()
for file in sorted(filter(Path.is_file, Path("/app/notes").rglob("*")), key=str):
    if (content := file.read_bytes()) in seen:
        file.unlink()
    seen.add(content)
END
