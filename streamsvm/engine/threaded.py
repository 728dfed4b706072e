"""Temporary: the script that redirects its importers deletes this."""

from streamsvm.engine.coordinator import ThreadedEngine

__all__ = ["ThreadedEngine"]
