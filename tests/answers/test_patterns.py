import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_group_has_a_possessive_quantifier():
    """Before 3.11.5, as in Debian 12, Python keeps what the failed last try of such a group has consumed.

    `(?>(?:ab)*)` means the same, and is matched rightly. So is a possessive single character.
    """
    found = [
        f"{file.relative_to(ROOT)}: {line.strip()}"
        for file in (*ROOT.glob("gym_core/**/*.py"), *ROOT.glob("plugins/**/*.py"))
        for line in file.read_text(encoding="utf-8").splitlines()
        if re.search(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+", line)
    ]
    assert found == []
