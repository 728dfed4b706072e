"""Temporary: the script that redirects its importers deletes this."""

from streamsvm.engine.memory import MemoryPlan as Plan
from streamsvm.engine.memory import least_bytes, make_plan

__all__ = ["Plan", "least_bytes", "make_plan"]
