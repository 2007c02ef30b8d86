"""The units that are known, and whether two answers can be in the same one. Units are never converted."""

import re
from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

UNIT_LETTERS = frozenset("msghlLNJWVAKCFT")
"""The letters that are a unit as often as a variable."""

# By what they measure. Each entry lists the spellings of one unit, of which the first is its name.
_UNITS = {
    "length": "m meter metre, in inch inche, ft foot feet, yd yard, mi mile",
    "mass": "g gram, oz ounce, lb pound",
    "volume": "L l liter litre",
    "time": "s sec second, min minute, h hr hour, day, week, month, yr year",
    "money": "dollar, cent",
    "energy": "J joule, eV, cal calorie, erg",
    "angle": "degree deg, radian rad",
    "temperature": "C celsius, F fahrenheit, K kelvin",
    "other": "N newton, W watt, V volt, A ampere amp, Omega ohm, Hz hertz, Pa pascal, T tesla, mol, mph, am, pm",
}
_NAMES = MappingProxyType(
    {spelling: one.split()[0] for units in _UNITS.values() for one in units.split(", ") for spelling in one.split()}
)
_MEASURES = MappingProxyType({one.split()[0]: kind for kind, units in _UNITS.items() for one in units.split(", ")})
_PREFIXES = MappingProxyType({"kilo": "k", "centi": "c", "milli": "m", "micro": "u", "mega": "M", "nano": "n"})
_PREFIXED = re.compile(rf"({'|'.join(_PREFIXES)}|[kcmuMGn])(.+)")
_METRIC = ("m", "g", "L", "s", "J", "eV", "cal", "N", "W", "V", "A", "Omega", "Hz", "Pa", "mol", "F", "C")
_POWERS = MappingProxyType({"square": 2, "sq": 2, "cubic": 3})
_DIRECTION = re.compile(r"(left|right|up|down|north|south|east|west|increase|decrease|profit|loss)(?:wards?|d)?")


class Unit(NamedTuple):
    powers: frozenset[tuple[str, int]] = frozenset()
    """Each unit with its exponent. It is empty if there is none, or an unknown one."""
    direction: str = ""
    """A word such as "left" or "decrease"."""

    @classmethod
    def named(cls, name: str) -> "Unit":
        return cls(frozenset({(name, 1)}))

    @property
    def names(self) -> set[str]:
        return {name for name, _ in self.powers}

    def may_be(self, other: "Unit") -> bool:
        """Return False if both units are known and differ. The power of a single unit may have been left out."""
        if self.direction and other.direction and self.direction != other.direction:
            return False
        if not (self.powers and other.powers) or self.powers == other.powers:
            return True
        names = self.names | other.names
        is_single = len(self.powers) == len(other.powers) == 1
        is_bare = any(power == 1 for _, power in self.powers | other.powers)
        is_any_degree = "degree" in names and names <= {"degree", "radian", "C", "F"}
        return is_single and (is_any_degree or (len(names) == 1 and is_bare))

    def contradicts(self, asked: set[str]) -> bool:
        """Return True if a question asks for other units of what this one measures."""
        if len(self.powers) != 1 or self.names & asked:
            return False
        measure = _measure(next(iter(self.names)))
        return measure not in ("other", "angle") and measure in map(_measure, asked)


NO_UNIT = Unit()


def unit_name(word: str) -> str:
    """Return the name of a unit, such as `km` for "kilometres", or an empty text if it is unknown."""
    spellings = [word, word.lower(), word.lower().removesuffix("s") if len(word) > 2 else ""] if word[1:] else [word]
    if name := next((_NAMES[one] for one in spellings if one in _NAMES and (one == word or one[1:])), ""):
        return name
    for parts in filter(None, map(_PREFIXED.fullmatch, spellings)):
        if (base := _NAMES.get(parts[2])) in _METRIC and (len(parts[1]) > 1) == (
            len(parts[2]) > 3 and base != parts[2]
        ):
            return f"{_PREFIXES.get(parts[1], parts[1])}{base}"
    return ""


def read_unit(texts: Sequence[str]) -> Unit:
    """Return the unit that a value's last tokens spell, such as `m / s ^ { 2 }`."""
    text = re.sub(r"\b(?:mu|(k|M)) (?=\w)", lambda found: found[1] or "u", " ".join(texts))
    text = re.sub(r"\\frac \{ (.*?) \} \{(?= [A-Za-z])", r"\1 /", text)
    direction = next((found[1] for found in map(_DIRECTION.fullmatch, text.lower().split()) if found), "")
    powers, sign, factor = {}, 1, 1
    for word, exponent in re.findall(r"([^\W\d]+|/)(?: \^ (?:\{ )?((?:- )?[0-9]{1,2}))?", text.replace(r"\cdot", "")):
        if word in ("/", "per"):
            sign = -1
        elif word in _POWERS:
            factor = _POWERS[word]
        elif name := unit_name(word):
            powers[name] = sign * factor * int(exponent.replace(" ", "") or 1)
        elif sign < 0 or not powers:
            return Unit(direction=direction)
        else:
            break  # As in "5 kg of rice".
    if len(powers) > 1:
        powers.pop("degree", None)  # As in "degrees Celsius".
    return Unit(frozenset(({"mi": 1, "h": -1} if "mph" in powers else powers).items()), direction)


def _measure(name: str) -> str:
    return _MEASURES.get(name) or _MEASURES[name[1:]]
