"""This module only re-exports a constant, until its importer is redirected."""

from streamsvm.store.reading import WORKING_BYTES_PER_ROW

__all__ = ["WORKING_BYTES_PER_ROW"]
