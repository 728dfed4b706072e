"""Whether the disks have room for a conversion."""

import errno
import shutil
from pathlib import Path
from typing import NamedTuple

from streamsvm.system.resources import format_size

_DOUBT = 0.9  # An estimate must not refuse a conversion that would just have fitted.


class DiskNeeds(NamedTuple):
    """In bytes. The store's are 0 if it is compressed, since they cannot be told."""

    shuffle: float
    store: float
    frees_shuffle: bool  # The shuffle's files go as the blocks come.
    is_packed: bool  # The blocks are copied into one file at the end.


def require_room(needs: DiskNeeds, scratch: Path, folder: Path, shuffled: int, name: Path) -> None:
    """`shuffled` bytes are on the scratch disk already."""
    output = needs.store * (1 + needs.is_packed)
    wanted = [(scratch, needs.shuffle - shuffled, "the shuffle"), (folder, output, str(name))]
    if scratch.stat().st_dev == folder.stat().st_dev:
        writing = max(needs[:2]) if needs.frees_shuffle else sum(needs[:2])
        wanted = [(folder, max(writing, output) - shuffled, f"{name} and its scratch files")]
    for place, size, purpose in wanted:
        usage = shutil.disk_usage(place)
        if usage.total and _DOUBT * size > usage.free:
            raise OSError(
                errno.ENOSPC,
                f"About {format_size(size)} more are needed for {purpose}, but the disk has "
                f"{format_size(usage.free)} free (--no-disk-check would try all the same)",
            )
