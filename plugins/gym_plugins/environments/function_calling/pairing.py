"""Pairing expected calls with the calls that were made, in any order."""

from collections.abc import Sequence


def pair_up(fits: Sequence[Sequence[int]]) -> set[int]:
    """The expected calls that get a partner in a largest one-to-one pairing. `fits[i]` lists the calls that fit `i`.

    Taking the first call that fits is not enough: it may be the only one that fits a later expectation.
    """
    holder: dict[int, int] = {}

    def place(expected: int, tried: set[int]) -> bool:
        for made in fits[expected]:
            if made not in tried:
                tried.add(made)
                if made not in holder or place(holder[made], tried):
                    holder[made] = expected
                    return True
        return False

    for expected in sorted(range(len(fits)), key=lambda one: len(fits[one])):
        place(expected, set())
    return set(holder.values())
