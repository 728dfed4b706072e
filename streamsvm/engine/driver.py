"""Temporary: the script that redirects its importers deletes this."""

from streamsvm.engine.coordinator import Engine

__all__ = ["Engine"]
