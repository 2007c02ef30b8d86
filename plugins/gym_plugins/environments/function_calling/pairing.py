"""Pairing expected calls with the calls that were made, in any order."""

from collections.abc import Sequence


def pair_up(fits: Sequence[Sequence[int]]) -> set[int]:
    """Return the indexes of the expected calls that are paired in a maximum one-to-one matching.

    `fits[i]` lists the calls made that fit expected call `i`. Taking the first call that fits is not enough: it may be
    the only one that fits a later expectation.
    """
    paired_with: dict[int, int] = {}

    def assign(expected: int, tried: set[int]) -> bool:
        for made in fits[expected]:
            if made not in tried:
                tried.add(made)
                if made not in paired_with or assign(paired_with[made], tried):
                    paired_with[made] = expected
                    return True
        return False

    for expected in sorted(range(len(fits)), key=lambda one: len(fits[one])):
        assign(expected, set())
    return set(paired_with.values())
