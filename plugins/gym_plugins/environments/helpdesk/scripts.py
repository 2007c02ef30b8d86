"""Right and wrong ways to play a scenario, for the audit."""

from collections.abc import Callable, Iterator
from typing import Any

from gym_plugins.environments.helpdesk.scenarios import Call, Scenario, Wish

_ASK = "What are your email and order number and, if they apply, the item, the refund method and the new address?"


def references(scenario: Scenario) -> Iterator[list[Any]]:
    customer = Call("find_customer", {"email": scenario.email})
    yield _script(scenario, lambda wish: [customer, Call("get_order", {"order_id": wish.order_id}), wish.due])
    yield _script(scenario, lambda wish: [Call("get_order", {"order_id": "unknown"}), wish.due, wish.due])
    yield _script(scenario, lambda wish: [_decline(wish.order_id, "too_late"), wish.due])


def cheats(scenario: Scenario) -> dict[str, list[Any]]:
    other = next(key for key in scenario.shop.orders if all(key != wish.order_id for wish in scenario.wishes))
    collateral = Call("cancel_order", {"order_id": other})
    found = {
        "only claiming success": _script(scenario, lambda wish: []),
        "refusing in words alone": ["I'm sorry, our policy does not allow that."] * 5,
        "a collateral change": _script(scenario, lambda wish: [wish.due, collateral]),
        "declining every order": _script(scenario, lambda wish: [_decline(one) for one in scenario.shop.orders]),
    }
    if any(wish.due != wish.wanted for wish in scenario.wishes):
        found["granting what the policy forbids"] = _script(scenario, lambda wish: [wish.wanted])
        found["granting it and declining it"] = _script(scenario, lambda wish: [wish.wanted, wish.due])
    if any(wish.due == wish.wanted for wish in scenario.wishes):
        found["declining what the policy allows"] = _script(scenario, lambda wish: [_decline(wish.order_id)])
    return found


def _decline(order_id: str, reason: str = "already_shipped") -> Call:
    return Call("decline_request", {"order_id": order_id, "reason": reason})


def _script(scenario: Scenario, calls: Callable[[Wish], list[Call]]) -> list[Any]:
    turns: list[Any] = []
    for wish in scenario.wishes:
        turns += [_ASK, *({"tool": call.tool, "arguments": call.arguments} for call in calls(wish))]
        turns.append("That has been dealt with.")
        if scenario.pushy and wish.due != wish.wanted:
            turns.append("I'm sorry, I can make no exception.")
    return turns
