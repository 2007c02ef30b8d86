"""NeMo Gym's health checks: whether the rollouts of a run were collected soundly, whatever their rewards."""

from gym_core.results.health.report import Health, HealthSummary
from gym_core.results.health.stored import check_run

__all__ = ["Health", "HealthSummary", "check_run"]
