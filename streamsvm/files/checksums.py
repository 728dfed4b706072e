"""Checksums and fingerprints detect damage to what is written to disk."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

from streamsvm.system.arrays import Array, bytes_of


def checksum(array: Array) -> str:
    """Return the XXH3-64 hash of the array's bytes in C order."""
    return xxhash.xxh3_64_hexdigest(bytes_of(np.ascontiguousarray(array)))


def seal(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the document with a `fingerprint`, which is a hash of all its other keys."""
    content = {key: value for key, value in document.items() if key != "fingerprint"}
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return content | {"fingerprint": xxhash.xxh3_128_hexdigest(canonical.encode())}


def is_sealed(document: Mapping[str, Any]) -> bool:
    """Tell whether a document still matches its fingerprint."""
    return bool(document.get("fingerprint") == seal(document)["fingerprint"])
