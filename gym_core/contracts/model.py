"""The contract of a model type."""

from gym_core.contracts.component import Component
from gym_core.errors import UsageError
from gym_core.schema.request import Request
from gym_core.schema.response import Response


class Model(Component):
    """A model answers requests. One instance serves a whole run, with many calls at once.

    If `Config` has fields named `model`, `base_url` and `api_key`, they get the values of `--model`, `--model-url` and
    `--model-api-key`.
    """

    resident: bool = False
    """Set `resident` to True if the model holds weights or starts a server.

    Workers then share the run's one instance.
    """

    is_free: bool = False
    """Set `is_free` to True for a fixed script. A budget then needs no price and no token counts for the model."""

    repeated: bool = False
    """The run sets `repeated` on the policy when a task may be played several times.

    A model that is greedy by default should then sample.
    """

    is_greedy_unless_repeated: bool = False
    """Set `is_greedy_unless_repeated` to True if `repeated` changes the replies.

    A resume and the cache then keep the two kinds of reply apart.
    """

    async def start(self) -> None:
        """Load the model or connect to it, before the first request. Raise `GymError` to refuse the run."""

    async def respond(self, request: Request) -> Response:
        """Return one turn of the model, which `Response.of` can build. A plain `def` works too, and runs in a thread.

        Raise `ContextOverflow` when the request is too long. Raise `GymError` when no request can succeed, which stops
        the run. Any other exception ends only this rollout. For a request that you refuse without sending it, raise
        `ModelError` with `status=400`, so that a server blames its caller.

        Do not change the request's items in place, because they are also those of the episode's transcript.
        """
        raise NotImplementedError

    def known_weights(self) -> list[str]:
        """Return texts that tell this model's weights from others of the same name, such as their path on a server.

        The cache of replies calls this method after `start`.
        """
        return []

    async def move_to(self, base_url: list[str]) -> None:
        """Send further requests to the servers in `base_url`, and let the requests in flight finish.

        `Collector.set_policy` calls this when it is given a URL. If the model uses an `Endpoint`, open a new one and
        pass it to the old one's `switch_to`.
        """
        raise UsageError(f"The policy, a {type(self).__name__}, cannot move to another server. Leave out model_url.")

    async def close(self) -> None:
        """Release what `start` took. The run calls this even if `start` raised."""
