"""This module only forwards to `metrics`, until its importers are redirected."""

from streamsvm.models.metrics import METRICS, MetricAccumulator, rarer_of

Tally = MetricAccumulator

__all__ = ["METRICS", "Tally", "rarer_of"]
