from pathlib import Path

lines = [line.split() for line in Path("/app/errors.txt").read_text().strip().splitlines()]
assert lines == [["10", "/search"], ["3", "/cart"], ["3", "/login"], ["1", "/export"]], f"wrong counts: {lines}"
