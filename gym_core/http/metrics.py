"""A server's Prometheus metrics. They leave the process only when someone asks for `/metrics`."""

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.responses import Response

_SECONDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)


class Meters:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self.requests = Counter("gym_requests", "Requests answered.", ("server", "route", "status"), registry=registry)
        self.seconds = Histogram(
            "gym_request_seconds", "Time to answer.", ("server", "route"), buckets=_SECONDS, registry=registry
        )
        self.in_flight = Gauge("gym_requests_in_flight", "Requests being answered.", registry=registry)
        self.sessions = Gauge("gym_sessions_open", "Open sessions.", ("server",), registry=registry)
        self.rollouts = Counter("gym_rollouts", "Episodes played by /run.", ("server", "outcome"), registry=registry)
        self.rewards = Gauge("gym_reward_sum", "The sum of the scored rewards.", ("server",), registry=registry)

    def page(self) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)
