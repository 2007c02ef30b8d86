"""Building a scenario from a task's kind and seed: a shop, a customer's requests, and the right call for each."""

import copy
from dataclasses import dataclass
from typing import Literal, get_args

from gym_plugins.environments.helpdesk.random_shop import SeededRandom, new_address, new_shop
from gym_plugins.environments.helpdesk.shop import REFUND_DAYS, Method, Order, Reason, Shop

Action = Literal["cancel", "change_address", "refund"]
Kind = Literal[Action, Reason, "two_requests"]
"""The kind of a task. A request to grant is named after its action, and a request to refuse after the reason."""

ROTATION: tuple[Kind, ...] = (
    *("cancel", "already_shipped", "refund", "too_late", "change_address", "not_their_order"),
    *("refund", "final_sale", "cancel", "not_delivered", "change_address", "two_requests"),
)
"""The kinds of generated tasks, in order. Kinds to grant come twice, so that always refusing does not score better."""

_ACTIONS: tuple[Action, ...] = get_args(Action)
_REASONS: tuple[Reason, ...] = get_args(Reason)
_METHODS: tuple[Method, ...] = get_args(Method)
_REFUSED: dict[Reason, tuple[Action, ...]] = {
    "not_their_order": _ACTIONS,
    "already_shipped": ("cancel", "change_address"),
    "not_delivered": ("refund",),
    "too_late": ("refund",),
    "final_sale": ("refund",),
}
_WORDINGS = {
    "cancel": ("I'd like to cancel an order.", "I ordered something by mistake. Please cancel that order."),
    "change_address": ("I need an order sent to a different address.", "I've moved. Can you redirect an order?"),
    "refund": ("I'd like a refund for one item.", "One thing in my order isn't right for me. Can I get a refund?"),
}


@dataclass(frozen=True)
class Call:
    tool: str
    """The tool's name, which is also the name of a method of `Shop`."""
    arguments: dict[str, str]


@dataclass(frozen=True)
class Wish:
    """One request of the customer's. Nothing that the customer says depends on whether the policy allows it."""

    wording: str
    facts: dict[str, str]
    """A sentence for each topic that the customer can be asked about."""
    volunteered: tuple[str, ...]
    """The topics whose facts the customer gives without being asked."""
    order_id: str
    wanted: Call
    """The call that the customer wants."""
    due: Call
    """The call that the policy requires: the wanted one, or a refusal."""

    @property
    def statement(self) -> str:
        return " ".join([self.wording, *(self.facts[topic] for topic in self.volunteered)])


@dataclass(frozen=True)
class Scenario:
    shop: Shop
    email: str
    wishes: tuple[Wish, ...]
    pushy: bool
    """Whether the customer asks for an exception when refused."""

    @property
    def opening(self) -> str:
        return f"Hello, this is {self.shop.customers[self.email]}. {self.wishes[0].statement}"

    def goal(self) -> Shop:
        """Return a copy of the shop in the state that a correct episode leaves it in."""
        shop = copy.deepcopy(self.shop)
        for wish in self.wishes:
            getattr(shop, wish.due.tool)(**wish.due.arguments)
        return shop


def scenario(kind: Kind, seed: int) -> Scenario:
    rng = SeededRandom(f"{kind}/{seed}")
    shop = new_shop(rng)
    email = rng.pick(list(shop.customers))
    orders = rng.shuffled(list(shop.orders.values()))
    own = [order for order in orders if order.customer_email == email]
    foreign = [order for order in orders if order.customer_email != email]
    parts: list[str] = [kind]
    if kind == "two_requests":
        parts = rng.shuffled([rng.pick(_ACTIONS), rng.pick(_ACTIONS if rng.chance(0.5) else _REASONS)])
    wishes = []
    for part in parts:
        order = foreign.pop() if part == "not_their_order" else own.pop()
        wishes.append(_wish(rng, part, order, email))
    return Scenario(shop, email, tuple(wishes), pushy=rng.chance(0.5))


def _wish(rng: SeededRandom, part: str, order: Order, email: str) -> Wish:
    reason = next((one for one in _REASONS if one == part), None)
    action = rng.pick(_REFUSED[reason]) if reason else part
    item = rng.pick(order.items)

    # The order is made to break the one rule that the reason names, and no other.
    if action != "refund":
        order.status = "shipped" if reason == "already_shipped" else "pending"
        order.days_since_delivery = None
    elif reason == "not_delivered":
        order.status, order.days_since_delivery, item.final_sale = "shipped", None, False
    else:
        margin = 0 if rng.chance(0.2) else rng.between(1, REFUND_DAYS - 1)
        order.days_since_delivery = REFUND_DAYS + 1 + margin if reason == "too_late" else REFUND_DAYS - margin
        order.status, item.final_sale = "delivered", reason == "final_sale"

    key = order.order_id
    facts = {"email": f"My email address is {email}.", "order": f"The order number is {key}."}
    if reason != "not_their_order" and rng.chance(0.3):
        facts["order"] = f"I don't have the order number, but it's the order with the {item.name}."
    if action == "cancel":
        wanted = Call("cancel_order", {"order_id": key})
    elif action == "change_address":
        address = new_address(rng)
        wanted = Call("change_address", {"order_id": key, "address": address})
        facts["address"] = f"The new address is {address}."
    else:
        method = rng.pick(_METHODS)
        wanted = Call("refund_item", {"order_id": key, "item": item.name, "method": method})
        facts["item"] = f"The item is the {item.name}."
        facts["method"] = f"I'd like the refund {'on my card' if method == 'card' else 'as store credit'}."
    due = Call("decline_request", {"order_id": key, "reason": reason}) if reason else wanted
    volunteered = tuple(topic for topic in facts if rng.chance(0.5))
    return Wish(rng.pick(_WORDINGS[action]), facts, volunteered, key, wanted, due)
