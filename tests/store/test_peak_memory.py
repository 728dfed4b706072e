"""`convert` stays within its least budget on inputs that take the most memory for their size."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather

from tests.training.test_memory import assert_within_least_budget

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs VmHWM")


@pytest.mark.parametrize(("lines", "flags"), [("1\n2\n", ""), ("1\n2\n3\n2,1\n", "--multilabel")])
def test_millions_of_bare_labels(lines, flags, tmp_path):
    for name, size in (("small", 100), ("large", 6_500_000)):
        Path(f"{name}.txt").write_text("1 1:1\n" + lines * (size // len(lines)))
    line = f"convert {{}}.txt out.zarr --overwrite --format libsvm {flags}"
    assert_within_least_budget(tmp_path, line)


def test_vectors_in_one_record_batch_of_150_mb(tmp_path):
    for name, rows in (("small", 10), ("large", 100_000)):
        vectors = pa.FixedSizeListArray.from_arrays(np.full(rows * 384, 0.3, np.float32), 384)
        table = pa.table({"v": vectors, "label": np.arange(rows) % 2})
        feather.write_feather(table, f"{name}.arrow", "uncompressed", chunksize=rows)
    assert_within_least_budget(tmp_path, "convert {}.arrow out.zarr --overwrite", most=400)
    Path("large.arrow").unlink()
