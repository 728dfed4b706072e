"""What the fork server imports. Its children then start with libraries and kernels loaded."""

import gc
import tempfile
from pathlib import Path

import streamsvm
import streamsvm.engine.cluster.shard_server
from tests.support import clusters, commands  # noqa: F401
from tests.support.data import libsvm_text, synthetic
from tests.support.methods import METHODS

with tempfile.TemporaryDirectory() as folder:
    text = Path(folder, "data.libsvm")
    text.write_text(libsvm_text(*synthetic(features=1100)))
    store = streamsvm.convert(text, Path(folder, "data.h5"), block_size="8KiB")
    for options in METHODS.values():
        streamsvm.train(store, max_passes=12, **options)
gc.freeze()
gc.set_threshold(100_000)
