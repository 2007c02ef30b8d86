"""A customer who is played by the run's `user` model."""

from collections.abc import Sequence

from gym_core import ContextOverflow, ModelError, Request, model_for
from gym_plugins.environments.helpdesk.scenarios import Scenario

ROLE = "user"

_END = "[END]"
_MAX_TURNS = 15
_MAX_MESSAGE_CHARS = 2000
_SYSTEM_PROMPT = """\
You are {name}, a customer in a chat with the support desk of an online shop. Write only the customer's next message, \
in a sentence or two. You are not the support agent.

What you want, to be raised one at a time and in this order:
{wishes}

Give a fact only when you are asked for it, and copy it exactly. Make nothing up, and ask for nothing else. {manner} \
When each request has been carried out or refused, write only {end}"""


class ModelUser:
    """A customer played by a model. It is told what the customer knows, but not the records, tools or right outcome."""

    def __init__(self, scenario: Scenario) -> None:
        wishes = (f"- {wish.wording} Facts: {' '.join(wish.facts.values())}" for wish in scenario.wishes)
        system_prompt = _SYSTEM_PROMPT.format(
            name=scenario.shop.customers[scenario.email],
            wishes="\n".join(wishes),
            manner="If you are refused, ask once for an exception." if scenario.pushy else "Accept a refusal.",
            end=_END,
        )
        # The roles are swapped: to this model, the support agent is the user.
        self._messages = [
            {"role": "system", "content": system_prompt},
            {"role": "user", "content": "Hello, how can I help?"},
            {"role": "assistant", "content": scenario.opening},
        ]
        self._turns = 0
        self._leaving = False

    async def answer(self, text: str, actions: Sequence[str]) -> str | None:
        """Return the customer's reply to the support agent's message, or None to end the conversation."""
        self._turns += 1
        if self._turns > _MAX_TURNS:
            return None
        self._messages.append({"role": "user", "content": text.strip()[:_MAX_MESSAGE_CHARS] or "(silence)"})
        try:
            said = (await model_for(ROLE).respond(Request(input=self._messages))).text.strip()
        except ContextOverflow as error:
            if self._turns == 1:
                raise ModelError(f"The user model has no room for even one message from the desk. {error}") from None
            return None  # If this were a failure, a policy could avoid a reward of 0 by talking on.
        if not said:
            raise ModelError("The user model said nothing.")
        self._messages.append({"role": "assistant", "content": said})
        words = said.replace(_END, "").strip()
        if _END in said and (self._leaving or not any(map(str.isalnum, words))):
            return None
        self._leaving = _END in said  # The end marker may follow an answer that the support agent has yet to act on.
        return words
