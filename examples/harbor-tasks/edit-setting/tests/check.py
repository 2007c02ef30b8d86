from pathlib import Path

EXPECTED = Path("/tests/expected.ini").read_text().splitlines()

lines = Path("/app/service.ini").read_text().splitlines()
lines = ["timeout = 120" if line.replace(" ", "") == "timeout=120" else line for line in lines]
assert lines == EXPECTED, "only the database's timeout should change, to 120"
