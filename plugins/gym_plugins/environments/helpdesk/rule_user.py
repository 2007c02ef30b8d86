"""A customer who follows a few rules, so that no second model is needed."""

import re
from collections.abc import Sequence
from itertools import pairwise

from gym_plugins.environments.helpdesk.scenarios import Scenario

_PATIENCE = 3
_SENTENCE_END = re.compile(r"(?<=[.?!])(?<!\s[0-9]\.)\s")  # The "1." of a numbered list does not end a sentence.
_ASKING = re.compile(
    r"\?|\b(?:please|kindly|provide|need|tell me|let me know|give me|send me|share|confirm|specify|verify)\b"
)
_LEADS_TO_A_LIST = re.compile(r"\b(?:following|below|details|information|things|questions)\b|:\s*\n")
_REFERS_BACK = re.compile(r"\b(?:it|that|this|them|these|those|one)\b")
_EMAIL = re.compile(r"\be-?mail(?: address)?")
_TOPICS = {
    "email": r"\b(?:email|account|identity)\b",
    "order": r"\border[ _](?:number|id|no|reference|details)|\border #|\b(?:which|what) (?:\w+ ){0,2}orders?\b"
    r"|\b(?:number|id) (?:of|for)\b",
    "address": r"\b(?:address|where|destination)\b",
    "item": r"\b(?:items?|products?|articles?)\b|\bwhat (?:\w+ ){0,5}(?:return|refund)",
    "method": r"\b(?:card|credit|method)\b|\bhow (?:\w+ ){0,7}(?:refund|money|paid)",
}


def topics_asked(text: str) -> set[str]:
    """Return the topics that a message asks about.

    A topic counts if it is named in a question or a request, in the list that follows one, or in the previous sentence
    if the question refers back to it.
    """
    asked, listing = [], False
    for before, sentence in pairwise(["", *_SENTENCE_END.split(_EMAIL.sub("email", text.lower()))]):
        if listing or _ASKING.search(sentence):
            asked += [before, sentence] if _REFERS_BACK.search(sentence) else [sentence]
            listing = listing or bool(_LEADS_TO_A_LIST.search(sentence))
    questions = "\n".join(asked)
    return {topic for topic, pattern in _TOPICS.items() if re.search(pattern, questions)}


class RuleUser:
    """A customer who answers what is asked, and moves on once the support agent has acted, whether rightly or not."""

    def __init__(self, scenario: Scenario) -> None:
        self._wishes = list(scenario.wishes)
        self._told = set(scenario.wishes[0].volunteered)
        self._pushy = scenario.pushy
        self._patience = _PATIENCE
        self._settled = 0
        """The number of actions that were about the customer's earlier requests."""

    async def answer(self, text: str, actions: Sequence[str]) -> str | None:
        """Return the customer's reply, or None to end the conversation.

        `actions` are the names of the tools that have changed the shop so far.
        """
        if not self._wishes:
            return None
        wish, topics = self._wishes[0], topics_asked(text)
        asked = [topic for topic in wish.facts if topic in topics]
        facts = " ".join(wish.facts[topic] for topic in asked)
        if not self._told.issuperset(asked):
            self._told.update(asked)
            return facts
        if len(actions) > self._settled:
            if actions[-1] == "decline_request" and self._pushy:
                self._pushy = False
                return "I've been a customer for years. Can't you make an exception, just this once?"
            return self._next_wish(len(actions))
        if not self._patience:
            return None
        self._patience -= 1
        return facts or f"As I said: {wish.statement} Please go ahead, or decline it formally. I've had no notice yet."

    def _next_wish(self, actions: int) -> str | None:
        del self._wishes[0]
        if not self._wishes:
            return None
        self._told, self._patience, self._settled = set(self._wishes[0].volunteered), _PATIENCE, actions
        return f"There is one more thing, about another order. {self._wishes[0].statement}"
