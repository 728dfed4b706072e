"""A conversion is refused early if the disks have no room for it."""

import errno
import shutil
from pathlib import Path
from typing import NamedTuple

from streamsvm.system.resources import format_size

# The needs are estimates, so only this share of them must be free. Otherwise a conversion that
# would just have fitted might be refused.
_REQUIRED_SHARE = 0.9


class DiskNeeds(NamedTuple):
    """These are the bytes that a conversion needs on disk, and when it needs them."""

    shuffle: float
    store: float  # 0 for a compressed store, whose size cannot be predicted
    frees_shuffle: bool  # whether the shuffle's files are removed as the blocks are written
    is_packed: bool  # whether the blocks are copied into one file at the end


def require_room(needs: DiskNeeds, scratch: Path, folder: Path, shuffled: int, name: Path) -> None:
    """Raise ENOSPC if the disk of `scratch` or that of the store's `folder` seems too small.

    `shuffled` bytes of the shuffle are already on the scratch disk. `name` is the store's name.
    """
    output = needs.store * (1 + needs.is_packed)
    wanted = [(scratch, needs.shuffle - shuffled, "the shuffle"), (folder, output, str(name))]
    if scratch.stat().st_dev == folder.stat().st_dev:
        sizes = needs.shuffle, needs.store
        writing = max(sizes) if needs.frees_shuffle else sum(sizes)
        wanted = [(folder, max(writing, output) - shuffled, f"{name} and its scratch files")]
    for place, size, purpose in wanted:
        usage = shutil.disk_usage(place)
        if usage.total and _REQUIRED_SHARE * size > usage.free:
            raise OSError(
                errno.ENOSPC,
                f"About {format_size(size)} more are needed for {purpose}, but the disk has "
                f"{format_size(usage.free)} free (--no-disk-check would try all the same)",
            )
