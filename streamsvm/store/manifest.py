"""The manifest is what a store records about itself. `formats/store.md` is its specification."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from streamsvm.blocks.layout import ArraySpec, Layout, index_dtype_for
from streamsvm.blocks.sequences import NAMES, RaggedLayout, SequenceLayout
from streamsvm.files.checksums import is_sealed, seal
from streamsvm.options import Label
from streamsvm.readers.batch import MAX_INDEX
from streamsvm.readers.columns import Columns
from streamsvm.readers.labels import MAX_CLASSES
from streamsvm.reporting.errors import DamagedError, InputError, require_version
from streamsvm.store.compression import Codec

FORMAT = "streamsvm-store"
VERSION = 4  # Every store is written in this version, and the earlier ones are still read.

MANIFEST, ORIGIN = "streamsvm", "streamsvm_origin"  # their names at the root of a store

StoreLayout = Layout | SequenceLayout

LABEL_SETS = "label_indptr", "label_codes"  # the arrays that hold a block's `LabelSets`
LISTS = LABEL_SETS, NAMES  # Each pair is the offsets and the items of a list for each row.
_LABEL_DTYPES = "uint16", "float64"  # of classes, and of measurements
COLUMNS = "columns"
COLUMN_DTYPES = {"nonzeros": "uint64", "sum_squares": "float64", "max_abs": "float64"}

# The document has these fields of a manifest as they are.
_PLAIN_KEYS = (
    "nonzeros",
    "index_base",
    "classes",
    "class_counts",
    "weighted",
    "shuffle_seed",
    "column_checksums",
)


@dataclass(frozen=True)
class BlockInfo:
    rows: int
    entries: int
    checksums: dict[str, str]
    label_entries: int | None = None  # the labels of all its rows, if they have sets of labels
    name_bytes: int | None = None  # of all its rows' names, if the store has names

    def to_document(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def without_names(self) -> "BlockInfo":
        checksums = {name: it for name, it in self.checksums.items() if name not in NAMES}
        return replace(self, checksums=checksums, name_bytes=None)


@dataclass(frozen=True)
class Part:
    """A part is the rows that one call has put into a store that has been appended to."""

    rows: int
    origins: list[str]  # digests of its files and flags
    digest: str | None = None  # of its content


@dataclass(frozen=True)
class Manifest:
    """A manifest describes a store's layout, classes, columns and blocks, with their checksums."""

    layout: StoreLayout
    nonzeros: int
    index_base: int | None  # None for columns that were never given indices
    classes: list[Label]  # empty for rows without labels, and for measurements
    class_counts: list[int]
    weighted: bool
    shuffle_seed: int | None
    column_checksums: dict[str, str]
    blocks: list[BlockInfo]
    columns: Columns = field(default_factory=Columns)
    compression: Codec | None = None
    exact_values: bool = False  # whether float32 values are the input's own numbers
    multilabel: bool = False  # whether each row has a set of labels
    is_half: bool = False  # whether the layout's float32 values are float16 on disk
    parts: tuple[Part, ...] = ()
    measurements: bool = False  # whether labels are stored as numbers, and not as classes
    version: int = field(default=VERSION, compare=False)  # of the document that was read

    @property
    def is_rounded(self) -> bool:
        """This tells whether the values are float32 that stand for their shortest decimals."""
        return self._has_singles and not (self.exact_values or self.is_half)

    @property
    def _has_singles(self) -> bool:
        return isinstance(self.layout, Layout) and self.layout.value_dtype == "float32"

    @property
    def stored_layout(self) -> StoreLayout:
        return stored_layout(self.layout, self.is_half)

    @property
    def label_dtype(self) -> str:
        return _LABEL_DTYPES[self.measurements]

    @property
    def length(self) -> int | None:
        """This is the number of bases in a row or MIXED, or None unless the store holds DNA."""
        return self.layout.length if isinstance(self.layout, SequenceLayout) else None

    @property
    def has_names(self) -> bool:
        return self.blocks[0].name_bytes is not None

    @cached_property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    @cached_property
    def fingerprint(self) -> str:
        """The fingerprint covers the rows alone, so that a checkpoint suits any store of them."""
        return str(seal(self._rows_document())["fingerprint"])

    @cached_property
    def groups(self) -> dict[str, tuple[dict[str, ArraySpec], dict[str, str]]]:
        """This maps each group's path to its arrays' shapes and types, and their checksums."""
        columns: dict[str, ArraySpec] = {
            name: ((self.layout.features,), dtype) for name, dtype in COLUMN_DTYPES.items()
        }
        groups = {} if self.length else {COLUMNS: (columns, self.column_checksums)}
        for index, block in enumerate(self.blocks):
            arrays = block_arrays(self.stored_layout, block, self.weighted, self.measurements)
            groups[block_group(index)] = arrays, block.checksums
        return groups

    @property
    def arrays(self) -> dict[str, ArraySpec]:
        """This maps the path of every array in the store to its shape and type."""
        groups = self.groups.items()
        return {f"{group}/{name}": specs[name] for group, (specs, _) in groups for name in specs}

    def to_document(self) -> dict[str, Any]:
        added = {
            "version": VERSION,
            "rows_fingerprint": self.fingerprint,
            "compression": self.compression,
            "blocks": [block.to_document() for block in self.blocks],
        }
        if self._has_singles and self.exact_values:
            added["exact_values"] = True
        if self.parts:
            added["parts"] = list(map(asdict, self.parts))
        return seal(self._rows_document() | added | self.columns.to_document())

    def _rows_document(self) -> dict[str, Any]:
        """Return the keys that describe the rows, as the manifest of version 1 or 2 that has them.

        Checkpoints and models record this document's fingerprint, so it must never change.
        """
        head = {"format": FORMAT, "version": 2 if self.length else 1, "rows": self.rows}
        layout = asdict(self.stored_layout) | {"layout": self.layout.name}
        content = {name: getattr(self, name) for name in _PLAIN_KEYS}
        content |= {"multilabel": True} if self.multilabel else {}
        content |= {"measurements": True} if self.measurements else {}
        blocks = [block.without_names().to_document() for block in self.blocks]
        return head | layout | content | {"blocks": blocks}

    @classmethod
    def from_document(cls, document: dict[str, Any], name: str) -> "Manifest":
        """Read a manifest of any version. The keys that an earlier one lacks get their defaults."""
        if not is_sealed(document) and document.get("version") in range(VERSION + 1):
            raise damaged(name, "its manifest does not match its fingerprint")
        require_version(document.get("version"), VERSION, f"The store {name}")
        with suppress(AttributeError, KeyError, TypeError):
            layout = _layout(document)
            features = layout.features if isinstance(layout, Layout) else None
            manifest = cls(
                layout,
                blocks=[BlockInfo(**block) for block in document["blocks"]],
                columns=Columns.from_document(document, features),
                compression=document.get("compression"),
                exact_values=document.get("exact_values") is True,
                multilabel=document.get("multilabel") is True,
                is_half=isinstance(layout, Layout) and document["value_dtype"] == "float16",
                parts=tuple(Part(**part) for part in document.get("parts", ())),
                measurements=document.get("measurements") is True,
                version=document["version"],
                **{key: document[key] for key in _PLAIN_KEYS},
            )
            if manifest._is_sound():
                return manifest
        raise damaged(name, "its manifest describes no valid store")

    def _is_sound(self) -> bool:
        """Check the types and sizes, which steer compiled loops that check no bounds.

        A matching fingerprint does not prove them right, since anybody can seal a manifest.
        """
        layout, classes = self.layout, self.classes
        sizes = [
            layout.features,
            *(size for block in self.blocks for size in (block.rows - 1, block.entries)),
            *(block.label_entries for block in self.blocks if self.multilabel),
            *(block.name_bytes for block in self.blocks if self.has_names),
        ]
        if not (self.blocks and all(type(size) is int and 0 <= size < 2**62 for size in sizes)):
            return False
        if isinstance(layout, SequenceLayout):
            is_laid_out = layout.features > 0 and all(
                block.entries >= block.rows * layout.width for block in self.blocks
            )
        else:
            is_laid_out = (
                layout.index_dtype in (index_dtype_for(layout.features), None)
                and layout.value_dtype in ("float32", "float64", *[None] * bool(layout.index_dtype))
                and all(
                    layout.entries_for(block.rows, block.entries) == block.entries
                    for block in self.blocks
                )
            )
        kinds = {type(label) for label in classes}
        return (
            is_laid_out
            and layout.features <= MAX_INDEX + 1
            and (kinds <= {int, float} or kinds == {str})
            and len(self.class_counts) == len(classes) <= MAX_CLASSES
            and all(type(count) is int for count in (self.nonzeros, *self.class_counts))
            and all(isinstance(checksums, dict) for _, checksums in self.groups.values())
            and all(type(origin) is str for part in self.parts for origin in part.origins)
            and type(self.weighted) is bool
            and (self.multilabel or all(block.label_entries is None for block in self.blocks))
            and not (self.measurements and (classes or self.multilabel))
            and all(it.name_bytes is None or (self.has_names and self.length) for it in self.blocks)
            and self.index_base in (0, 1, None)
            and self.compression in (None, *get_args(Codec))
            and self.columns.suits(layout.features)
        )


def stored_layout(layout: StoreLayout, is_half: bool) -> StoreLayout:
    """Return the layout that blocks have on disk, given the one that they have once loaded."""
    if is_half and isinstance(layout, Layout):
        return replace(layout, value_dtype="float16")
    return layout


def block_arrays(
    layout: StoreLayout, block: BlockInfo, weighted: bool, measurements: bool = False
) -> dict[str, ArraySpec]:
    """Return the shape and type of each array of a block, by its name."""
    arrays = layout.arrays_for(block.rows, block.entries)
    if block.label_entries is None:
        arrays["labels"] = (block.rows,), _LABEL_DTYPES[measurements]
    else:
        shapes = ((block.rows + 1,), "uint64"), ((block.label_entries,), "uint16")
        arrays |= dict(zip(LABEL_SETS, shapes, strict=True))
    if block.name_bytes is not None:
        specs = ((block.rows + 1,), "uint64"), ((block.name_bytes,), "uint8")
        arrays |= dict(zip(NAMES, specs, strict=True))
    arrays["positions"] = (block.rows,), "uint64"
    return arrays | ({"weights": ((block.rows,), "float64")} if weighted else {})


def _layout(document: dict[str, Any]) -> StoreLayout:
    for kind in (SequenceLayout, RaggedLayout):
        if document["layout"] == kind.name:
            return kind(document["features"])
    dtype = "float32" if document["value_dtype"] == "float16" else document["value_dtype"]
    return Layout(document["features"], document["index_dtype"], dtype)


def block_group(index: int) -> str:
    return f"blocks/{index:06d}"


def damaged(name: object, fault: str) -> DamagedError:
    return DamagedError(f"The store {name} is damaged: {fault}. Convert the data again.")


def not_a_store(name: object) -> InputError:
    return InputError(
        f"{name} is not a streamsvm store: it has no manifest. Make one with `streamsvm convert`."
    )
