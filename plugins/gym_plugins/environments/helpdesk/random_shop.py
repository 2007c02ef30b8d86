"""Seeded, made-up customers and orders."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

from gym_plugins.environments.helpdesk.shop import Item, Order, Shop, Status

Value = TypeVar("Value")

_FIRST_NAMES = ("Ada", "Bruno", "Chen", "Dalia", "Emeka", "Farah", "Goran", "Hana", "Ines", "Jonas", "Kavya", "Luis")
_LAST_NAMES = ("Abara", "Berg", "Costa", "Dumont", "Endo", "Farkas", "Gill", "Haddad", "Ivanov", "Joshi", "Keane")
_STREETS = ("Alder Road", "Canal Street", "Foundry Lane", "Harbor Way", "Mill Avenue", "Orchard Close", "Quarry Hill")
_TOWNS = ("Ashby", "Brookfield", "Dunmore", "Eastwick", "Fairhaven", "Kingsford", "Lakemont", "Northam", "Westvale")
_PRODUCTS = (
    *("backpack", "blanket", "blender", "desk lamp", "doormat", "frying pan", "hammock", "kettle", "keyboard"),
    *("mirror", "raincoat", "speaker", "teapot", "tent", "toaster", "umbrella", "wall clock", "yoga mat"),
)
_STATUSES: tuple[Status, ...] = ("pending", "shipped", "delivered")


class SeededRandom:
    """Seeded random choices. They use only `random()`, which gives the same values in every version of Python."""

    def __init__(self, seed: str) -> None:
        self._random = Random(seed).random

    def between(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    def chance(self, share: float) -> bool:
        return self._random() < share

    def pick(self, values: Sequence[Value]) -> Value:
        return values[self.between(0, len(values) - 1)]

    def shuffled(self, values: Sequence[Value]) -> list[Value]:
        return sorted(values, key=lambda _: self._random())


def new_address(rng: SeededRandom) -> str:
    return f"{rng.between(1, 199)} {rng.pick(_STREETS)}, {rng.pick(_TOWNS)} {rng.between(10000, 99999)}"


def new_shop(rng: SeededRandom) -> Shop:
    """Return a shop of three customers with three orders each.

    No customer has bought a product twice, so a product identifies one of their orders.
    """
    shop = Shop({}, {})
    for first in rng.shuffled(_FIRST_NAMES)[:3]:
        last = rng.pick(_LAST_NAMES)
        email = f"{first}.{last}{rng.between(10, 99)}@example.com".lower()
        shop.customers[email] = f"{first} {last}"
        address, products = new_address(rng), rng.shuffled(_PRODUCTS)
        for _ in range(3):
            key = _new_order_id(rng, shop)
            items = [Item(products.pop(), rng.between(9, 180), rng.chance(0.25)) for _ in range(rng.between(2, 3))]
            status = rng.pick(_STATUSES)
            days = rng.between(1, 60) if status == "delivered" else None
            shop.orders[key] = Order(key, email, status, days, address, items)
    return shop


def _new_order_id(rng: SeededRandom, shop: Shop) -> str:
    while True:
        key = f"A{rng.between(10000, 99999)}"
        if key not in shop.orders:
            return key
