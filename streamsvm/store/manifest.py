"""What a store says about itself. `formats/store.md` is the specification."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from streamsvm.blocks.layout import ArraySpec, Layout
from streamsvm.blocks.sequences import SequenceLayout
from streamsvm.errors import DamagedError, require_version
from streamsvm.hashing import is_sealed, seal
from streamsvm.settings import Label

FORMAT = "streamsvm-store"
VERSION = 2  # the newest. A store has the lowest version that can express it.

StoreLayout = Layout | SequenceLayout

COLUMNS = "columns"
COLUMN_DTYPES = {"nonzeros": "uint64", "sum_squares": "float64", "max_abs": "float64"}


@dataclass(frozen=True)
class BlockInfo:
    rows: int
    entries: int
    checksums: dict[str, str]


@dataclass(frozen=True)
class Manifest:
    layout: StoreLayout
    nonzeros: int
    index_base: int | None  # None for columns that were never given indices
    classes: list[Label]  # empty for rows without labels
    class_counts: list[int]
    weighted: bool
    shuffle_seed: int | None
    column_checksums: dict[str, str]
    blocks: list[BlockInfo]

    @property
    def length(self) -> int | None:
        """The bases of a row, in a store of DNA."""
        return self.layout.features if isinstance(self.layout, SequenceLayout) else None

    @property
    def version(self) -> int:
        return 2 if self.length else 1

    @cached_property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    @cached_property
    def fingerprint(self) -> str:
        return str(self.to_document()["fingerprint"])

    @cached_property
    def groups(self) -> dict[str, tuple[dict[str, ArraySpec], dict[str, str]]]:
        """Each group's arrays and their checksums, by its path."""
        columns: dict[str, ArraySpec] = {
            name: ((self.layout.features,), dtype) for name, dtype in COLUMN_DTYPES.items()
        }
        groups = {} if self.length else {COLUMNS: (columns, self.column_checksums)}
        for index, block in enumerate(self.blocks):
            arrays = self.layout.arrays_for(block.rows, block.entries)
            arrays |= {"labels": ((block.rows,), "uint16"), "positions": ((block.rows,), "uint64")}
            if self.weighted:
                arrays["weights"] = (block.rows,), "float64"
            groups[block_group(index)] = arrays, block.checksums
        return groups

    def to_document(self) -> dict[str, Any]:
        content = asdict(self)
        layout = content.pop("layout") | {"layout": self.layout.name}
        head = {"format": FORMAT, "version": self.version, "rows": self.rows}
        return seal(head | layout | content)

    @classmethod
    def from_document(cls, document: dict[str, Any], name: str) -> "Manifest":
        require_version(document.get("version"), VERSION, f"The store {name}")
        try:
            manifest = cls(
                _layout(document),
                document["nonzeros"],
                document["index_base"],
                document["classes"],
                document["class_counts"],
                document["weighted"],
                document["shuffle_seed"],
                document["column_checksums"],
                [BlockInfo(**block) for block in document["blocks"]],
            )
            if is_sealed(document):
                return manifest
        except (KeyError, TypeError):
            pass
        raise damaged(name, "its manifest does not match its fingerprint")


def _layout(document: dict[str, Any]) -> StoreLayout:
    if document["layout"] == SequenceLayout.name:
        return SequenceLayout(document["features"])
    return Layout(document["features"], document["index_dtype"], document["value_dtype"])


def block_group(index: int) -> str:
    return f"blocks/{index:06d}"


def damaged(name: object, fault: str) -> DamagedError:
    return DamagedError(f"The store {name} is damaged: {fault}. Convert the data again.")
