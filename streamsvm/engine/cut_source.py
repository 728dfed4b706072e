"""Temporary: the script that redirects its importers deletes this."""

from streamsvm.engine.source import CutSource, Piece

__all__ = ["CutSource", "Piece"]
