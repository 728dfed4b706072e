"""Temporary: the script that redirects its importers deletes this."""

from streamsvm.engine.backend import WorkerFailures, deploy

__all__ = ["WorkerFailures", "deploy"]
