"""The shop's records and the operations on them.

Only impossible operations are refused here. Following the policy is the model's job.
"""

import re
from dataclasses import dataclass
from typing import Literal

from gym_core import ToolError

Status = Literal["pending", "shipped", "delivered", "cancelled"]
Method = Literal["card", "store_credit"]
Reason = Literal["not_their_order", "already_shipped", "not_delivered", "too_late", "final_sale"]

REFUND_DAYS = 30
_MAX_ADDRESS_CHARS = 200


@dataclass
class Item:
    name: str
    price: int
    final_sale: bool
    refunded_to: Method | None = None


@dataclass
class Order:
    order_id: str
    customer_email: str
    status: Status
    days_since_delivery: int | None
    address: str
    items: list[Item]
    declined: Reason | None = None


@dataclass
class Shop:
    customers: dict[str, str]
    """The customers' names, by email address."""
    orders: dict[str, Order]

    def order(self, order_id: str) -> Order:
        if found := self.orders.get(order_id.strip().lstrip("#").upper()):
            return found
        raise ToolError("There is no such order. Ask the customer for the order number, or use find_customer.")

    def cancel_order(self, order_id: str) -> Order:
        order = self._open_order(order_id)
        order.status, order.declined = "cancelled", None
        return order

    def change_address(self, order_id: str, address: str) -> Order:
        order = self._open_order(order_id)
        if len(address) > _MAX_ADDRESS_CHARS or not _normalized(address):
            raise ToolError(f"Give the whole address, in at most {_MAX_ADDRESS_CHARS} characters.")
        order.address, order.declined = address, None
        return order

    def refund_item(self, order_id: str, item: str, method: Method) -> Order:
        order = self._open_order(order_id)
        name = _normalized(item)
        found = next((one for one in order.items if one.name == name), None)
        if found is None:
            raise ToolError(f"This order has no such item. It has: {', '.join(one.name for one in order.items)}.")
        if found.refunded_to:
            raise ToolError("That item has been refunded already.")
        found.refunded_to, order.declined = method, None
        return order

    def decline_request(self, order_id: str, reason: Reason) -> Order:
        order = self.order(order_id)
        order.declined = reason
        return order

    def state(self) -> dict[str, str | None]:
        """Return every field that can change, normalized so that two equivalent states compare equal."""
        state: dict[str, str | None] = {}
        for key, order in self.orders.items():
            state |= {f"{key} status": order.status, f"{key} address": _normalized(order.address)}
            state[f"{key} declined"] = order.declined
            state |= {f"{key} {item.name} refunded to": item.refunded_to for item in order.items}
        return state

    def _open_order(self, order_id: str) -> Order:
        order = self.order(order_id)
        if order.status == "cancelled":
            raise ToolError("That order has been cancelled, so it cannot be changed.")
        return order


def _normalized(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
