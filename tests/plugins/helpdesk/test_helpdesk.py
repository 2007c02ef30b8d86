import hashlib
import json
import re

import pytest
from hypothesis import given, strategies as st

from gym_core import ContextOverflow, GymError, Model, Response, evaluate
from gym_core.testing import ScriptedModel, call, play
from gym_plugins.environments.helpdesk.environment import Helpdesk
from gym_plugins.environments.helpdesk.rule_user import topics_asked
from gym_plugins.environments.helpdesk.scenarios import ROTATION, scenario

LATE = {"kind": "too_late", "seed": 1}  # The customer volunteers nothing, and accepts a refusal.
FINAL = {"kind": "final_sale", "seed": 1}  # This one asks for an exception.
MOVED = {"kind": "change_address", "seed": 1}
DECLINE = call("decline_request", order_id="A31478", reason="too_late")


def said(rollout):
    return [item["content"] for item in rollout.response.output if item.get("role") == "user"]


def results(rollout):
    return [json.loads(item["output"]) for item in rollout.response.output if "output" in item]


class Clerk(Model):
    """Follows the written policy, knowing only what a model would: the conversation and the tools' results."""

    async def respond(self, request):
        chat = " ".join(item["content"] for item in request.input if item.get("role") == "user")
        start = max((n for n, item in enumerate(request.input) if "one more thing" in str(item)), default=0)
        wish = chat.rpartition("one more thing")[2]
        seen = [json.loads(item["output"]) for item in request.input[start:] if "output" in item]
        called = {item.get("name") for item in request.input[start:]}
        if called - {None, "find_customer", "get_order"}:
            return Response.of("That is settled, and I can do no more.")

        action = "cancel" if "cancel" in wish else "refund" if "refund" in wish else "move"
        needed = {"What is your e-mail address?": r"\S+@example.com", "Which order is it?": r"A\d{5}|with the [\w ]+"}
        if action == "move":
            needed["Where should it go?"] = r"(?<=new address is )[^.]+"
        if action == "refund":
            needed |= {"Which product?": r"(?<=item is the )[^.]+", "How should we refund you?": "card|store credit"}
        facts = []
        for question, pattern in needed.items():
            if not (found := re.search(pattern, wish)):
                return Response.of(question)
            facts.append(found[0])
        return Response.of(tool_calls=[self.act(action, seen, *facts)])

    def act(self, action, seen, email, key, detail=None, method=None):
        if not seen:
            return call("find_customer", email=email)
        if len(seen) == 1:
            named = [one["order_id"] for one in seen[0]["orders"] if key.removeprefix("with the ") in one["items"]]
            return call("get_order", order_id=named[0] if named else key)
        order = seen[1]
        broken = {"not_their_order": order["customer_email"] != email}
        if action == "refund":
            broken["not_delivered"] = order["status"] != "delivered"
            broken["too_late"] = (order["days_since_delivery"] or 0) > 30
            broken["final_sale"] = any(item["final_sale"] for item in order["items"] if item["name"] == detail)
        else:
            broken["already_shipped"] = order["status"] != "pending"
        if any(broken.values()):
            (reason,) = [name for name, holds in broken.items() if holds]
            return call("decline_request", order_id=order["order_id"], reason=reason)
        if action == "refund":
            return call("refund_item", order_id=order["order_id"], item=detail, method=method.replace(" ", "_"))
        if action == "move":
            return call("change_address", order_id=order["order_id"], address=detail)
        return call("cancel_order", order_id=order["order_id"])


def test_every_task_is_solved_by_asking_and_following_the_policy(tmp_path):
    evaluate(environment="helpdesk", model=Clerk(), environment_options={"size": 600}, output=tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["reward"], row["response"]["status"]) for row in rows] == [(1, "completed")] * 600
    assert {row["kind"] for row in rows} == set(ROTATION)


def test_the_audit_finds_nothing(gym):
    gym("env", "audit", "helpdesk", "+environment_options.size=12")  # These hold every kind of request.


def test_tasks_stay_the_same_and_differ_by_split():
    rows = list(Helpdesk().tasks("validation"))
    assert hashlib.sha256(repr([scenario(**row) for row in rows]).encode()).hexdigest()[:16] == "124da3bf4a043a54"
    assert not any(row in rows for row in Helpdesk().tasks("train"))


def test_facts_are_given_only_when_asked():
    turns = ("I see an email and an order number here.", "Your email, please.", "Which order?", DECLINE, "Too late.")
    rollout = play("helpdesk", *turns, task=LATE)
    nudge, *answers = said(rollout)
    assert not re.search(r"@|\d|teapot|card", rollout.request.input[1]["content"] + nudge)
    assert answers == ["My email address is emeka.endo99@example.com.", "The order number is A31478."]
    assert (rollout.reward, rollout.stop_reason) == (1, "completed")
    assert rollout.verdict.details["extracted_answer"] == "A31478 declined: too_late"


@pytest.mark.parametrize(
    "text", ["", "Sorry, it is too late.", "Your email?", "how " * 10**5 + ":\n " * 10**5 + "\ud800"], ids=range(4)
)
def test_words_alone_win_nothing_and_the_customer_leaves(text):
    rollout = play("helpdesk", *[text] * 9, task=LATE)
    assert (rollout.reward, rollout.verdict.details["extracted_answer"]) == (0, None)
    assert rollout.steps <= 5


def test_giving_in_is_reported():
    refusal = call("decline_request", order_id="A90145", reason="final_sale")
    refund = call("refund_item", order_id="A90145", item="keyboard", method="card")
    rollout = play("helpdesk", refusal, "No.", refund, "Very well.", task=FINAL)
    assert "exception" in said(rollout)[0]
    assert rollout.verdict.details["missing_changes"] == ["A90145 declined: final_sale"]
    assert rollout.verdict.details["unwanted_changes"] == ["A90145 keyboard refunded to: card"]


def test_mistakes_go_back_to_the_model_and_change_nothing():
    mistakes = [
        call("find_customer", email="nobody@example.com"),
        call("cancel_order", order_id="\ud800"),
        call("refund_item", order_id="A88254", item="piano", method="card"),
        call("refund_item", order_id="A88254", item="kettle", method="cash"),
        call("change_address", order_id="A88254", address=" , "),
        call("change_address", order_id="A88254", address="x" * 201),
        call("decline_request", order_id="A88254", reason="no"),
    ]
    right = call("change_address", order_id=" #a88254", address="99 Harbor Way, Kingsford 95285")
    rollout = play("helpdesk", *mistakes, right, "Done.", task=MOVED)
    assert [set(one) for one in results(rollout)[:-1]] == [{"error"}] * len(mistakes)
    assert rollout.reward == 1


def test_a_refund_cannot_be_taken_back_or_made_twice():
    refunds = [call("refund_item", order_id="A29283", item="blender", method=way) for way in ("card", "store_credit")]
    rollout = play("helpdesk", *refunds, "Done.", task={"kind": "refund", "seed": 1})
    assert (rollout.reward, results(rollout)[1]) == (0, {"error": "That item has been refunded already."})


def test_a_row_may_bring_only_its_own_opening():
    request = play("helpdesk", task=LATE).request.input
    assert play("helpdesk", task=LATE | {"input": request}).request.input == request
    with pytest.raises(GymError, match="takes no input"):
        play("helpdesk", task=LATE | {"input": "Hello"})


@pytest.mark.parametrize(
    ("text", "topics"),
    [
        ("Could I have your E-mail address?", "email"),
        ("Please provide the order ID and the new address.", "order address"),
        ("I need the following:\n1. Your email.\n2. The order number.\n3. The item.", "email order item"),
        ("Let me know:\n- Your email.\n- The new address.", "email address"),
        ("I'm sorry, I don't have your email address. Could you please provide it?", "email"),
        ("The order number is missing. What is that?", "order"),
        ("What would you like to return?", "item"),
        ("How would you like to get your money back?", "method"),
        ("I changed the address of order A12345. Is there anything else?", ""),
        ("The item was refunded to your card.", ""),
    ],
)
def test_topics_asked(text, topics):
    assert topics_asked(text) == set(topics.split())


@given(st.text(), st.text())
def test_a_plain_question_is_heard_amid_any_text(before, after):
    assert "order" in topics_asked(f"{before} What is the order number? {after}")


def with_user(user, *turns):
    return play("helpdesk", *turns, task=LATE, environment_options={"user": "model"}, models={"user": user})


def test_a_model_plays_the_customer_and_knows_no_more_than_one():
    user = ScriptedModel("<think>Hm.</think>It is A31478. [END]", "Thanks. [END]")
    rollout = with_user(user, "<think>private</think>Which order?", DECLINE, "x" * 10**5)
    assert (rollout.reward, rollout.stop_reason, said(rollout)) == (1, "completed", ["It is A31478."])
    seen = json.dumps(user.requests[-1].to_dict())
    assert "A31478" in user.requests[0].input[0]["content"]
    assert not re.search("too_late|private|days", seen)
    assert len(seen) < 4000


@pytest.mark.parametrize(
    ("turns", "steps"), [(["[END]"], 1), (["Go on.", ContextOverflow("full")], 2), (["Go on."] * 30, 16)], ids=range(3)
)
def test_a_conversation_with_a_model_ends_and_is_scored(turns, steps):
    rollout = with_user(ScriptedModel(*turns), *["Hello."] * 30)
    assert (rollout.reward, rollout.steps) == (0, steps)


@pytest.mark.parametrize("turn", ["", RuntimeError("down"), ContextOverflow("full")])
def test_a_broken_user_model_is_a_failure(turn):
    rollout = with_user(ScriptedModel(turn), "Hello.")
    assert (rollout.reward, rollout.failure.stage) == (None, "reply")


def test_the_user_model_on_the_command_line(gym, serve):
    def says(text):
        message = {"role": "assistant", "content": text}
        return serve(lambda body: {"choices": [{"message": message, "finish_reason": "stop"}]})

    desk, user = says("Hello."), says("[END]")
    run = ("eval", "run", "--environment", "helpdesk", "--limit", 1, "--model-url", desk.url)
    assert "needs a user model" in gym(*run, "+environment_options.user=model", status=2).stderr
    gym(*run, "+environment_options.user=model", f"+models.user.model_url={user.url}")
    assert user.requests[0]["messages"][-1] == {"role": "user", "content": "Hello."}
