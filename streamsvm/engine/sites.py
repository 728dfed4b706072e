"""The choice between threads and a cluster, and going on when a cluster loses workers."""

import logging
from contextlib import AbstractContextManager, nullcontext

from streamsvm.engine.backend import Deployment, Threads
from streamsvm.options import Placement
from streamsvm.reporting.errors import ClusterError, WorkersLost
from streamsvm.system.resources import Resources

logger = logging.getLogger(__name__)

_MOST_LOSSES = 5  # with no progress between them


def deploy(placement: Placement, resources: Resources) -> AbstractContextManager[Deployment]:
    if not placement.has_cluster and placement.dashboard is None:
        return nullcontext(Deployment(Threads(resources)))
    from streamsvm.engine.cluster.connecting import connect  # This takes half a second.

    return connect(placement, resources)


class WorkerFailures:
    """Workers that die of the job itself, and are restarted, would keep it going for ever."""

    def __init__(self) -> None:
        self._in_a_row = 0

    def survive(self, loss: WorkersLost, has_advanced: bool) -> None:
        self._in_a_row = 1 if has_advanced else self._in_a_row + 1
        if self._in_a_row >= _MOST_LOSSES:
            raise ClusterError(
                f"{loss} That makes {self._in_a_row} losses with no progress between them. "
                "The workers may be running out of memory."
            ) from None
        logger.warning("%s Dividing the blocks again.", loss)
