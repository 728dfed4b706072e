"""`convert --append` adds the rows of an input to a store.

The input is first converted on its own, in the store's columns, and then joined to the store in a
working folder. The result replaces the store at one stroke, so a kill leaves the old one whole. The
manifest records each part that was added, by its files and by its content, so that the same rows
are not added twice by accident.
"""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from streamsvm.options import Conversion, ConvertCall, InputOptions
from streamsvm.readers import Input
from streamsvm.readers.columns import NUMBER, Columns
from streamsvm.readers.labels import AS_TEXT, MAX_CLASSES, for_classes, list_labels
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.store.joining import join, joined_manifest
from streamsvm.store.journal import Journal, origin_of, origins_by_file
from streamsvm.store.manifest import LISTS, Part, block_group
from streamsvm.store.pipeline import Pipeline
from streamsvm.store.reading import WORKING_BYTES_PER_ROW, Store, files_of
from streamsvm.store.stored_input import ENTRIES_PER_SLICE, require_alike
from streamsvm.store.writing import StoreWriter
from streamsvm.system.resources import Resources

logger = logging.getLogger(__name__)

_TO_REPEAT = "pass --allow-repeat to add them once more"


def options_for(store: Store, options: InputOptions) -> InputOptions:
    """Return the options with which labels are read as the store's were."""
    if options.multilabel and not store.multilabel:
        raise _differs(store, "one class for each row", "--multilabel")
    if store.measurements:
        if options.label_type == "text":
            raise _differs(store, "measurements for labels", "--label-type")
        return replace(options, label_type="measurement")
    return replace(for_classes(options, store.classes), multilabel=store.multilabel)


@dataclass(frozen=True)
class Appending:
    """This is one call's addition to a store, whose lock the caller holds."""

    store: Store
    source: Input
    call: ConvertCall
    given: Conversion  # the settings of the call alone, as they would be for a new store
    resources: Resources

    @cached_property
    def origin(self) -> str | None:
        """An unfinished append can be resumed only with the same input and the same store."""
        return self._of_all_files and f"{self._of_all_files} {self.store.manifest.fingerprint}"

    def has_finished(self) -> bool:
        """Tell whether these very files are in the store already. Refuse it if only some are."""
        known = {origin for part in self._earlier_parts for origin in part.origins}
        repeated = [path for path, origin in self._origins.items() if origin in known]
        if self.call.allow_repeat or not (repeated or self._of_all_files in known):
            return False
        if 0 < len(repeated) < len(self._origins):
            raise UsageError(
                f"{self.store.path} already has the rows of {repeated[0]}. Name only the new "
                f"files, or {_TO_REPEAT}."
            )
        self._warn_of_repeat()
        return True

    def run(self, journal: Journal) -> tuple[Path | None, int]:
        """Return the path of the joined store, unless nothing is to be added, and the bad rows."""
        old, call, settings, known = self.store, self.call, self._settings(), self._known_columns()
        checked_name = old.path if call.disk_check else None
        formats = not old.path.is_dir(), settings.compress, None, call.listener
        writer = StoreWriter(journal.folder, *formats, is_temporary=True)
        pipeline = Pipeline(
            self.source, settings, self.resources, writer, journal, checked_name, known
        )
        new = Store(*pipeline.run())
        _require_same_columns(old, new, bool(known))
        _require_same_labels(old, new)
        if (parts := self._parts_with(new)) is None:
            return None, 0
        if old.weighted and not new.weighted:
            logger.warning("The rows of %s have weights. Each new row gets the weight 1.", old.path)
        columns = new.manifest.columns if known else _with_bases(old, new)
        manifest = replace(joined_manifest(old, new, columns), parts=parts)
        writer = StoreWriter(journal.folder / "joined", *formats)
        writer.start_afresh()
        path = join((old, new), manifest, writer, self.resources, settings.block_size, checked_name)
        return path, new.skipped

    def _known_columns(self) -> Columns:
        """Return the columns that the input is read into. They become those of the joined store.

        LIBSVM text has indices of its own, and DNA has no columns. Those are read as they are, and
        compared afterwards.
        """
        columns, kind = self.store.manifest.columns, self.source.kind
        if kind == "store":
            require_alike(self.store, self.source.data[0])
        if kind in ("libsvm", "dna") or columns.first_index is not None or not columns:
            return Columns()
        return replace(columns, takes_rows=True)

    def _settings(self) -> Conversion:
        """Return the call's settings, completed from the store. Refuse any that contradict it."""
        store, call, manifest = self.store, self.call, self.store.manifest
        options, seed = options_for(store, self.given.input), manifest.shuffle_seed
        design = manifest.columns.design
        bits = design.bits if design else manifest.columns.hash_bits
        is_hashed = design.has_buckets if design else bits
        # The flag does nothing to numbers with means, but it would have hashed categories.
        is_moot = design and not design.kinds.strip(NUMBER)
        if options.hash_bits and not (options.hash_bits == bits and (is_hashed or is_moot)):
            has = f"--hash-bits {bits}" if is_hashed else "no hashing"
            raise _differs(store, has, "--hash-bits")
        if call.compress and not manifest.compression:
            raise _differs(store, "no compression", "--compress")
        if seed is not None and not call.shuffle:
            raise _differs(store, "shuffled rows", "--no-shuffle")
        if call.seed not in (None, seed):
            raise _differs(store, "no shuffle" if seed is None else f"the seed {seed}", "--seed")
        base = store.under(options, str(store.path)).manifest.columns.stated_base
        return replace(
            self.given,
            input=replace(options, hash_bits=manifest.columns.hash_bits, index_base=base),
            seed=seed or 0,
            shuffle=seed is not None,
            compress=bool(manifest.compression),
            block_size=self.given.block_size if call.block_size else self._block_size(),
        )

    def _block_size(self) -> int:
        """Return the size of the store's blocks. A part that fits in one block does not tell it."""
        blocks, size = self.store.blocks, self.store.layout.bytes_for
        if len(blocks) == len(self._earlier_parts):
            return self.given.block_size
        return max(
            1024, *(size(it.rows, it.entries) + WORKING_BYTES_PER_ROW * it.rows for it in blocks)
        )

    @cached_property
    def _of_all_files(self) -> str | None:
        return origin_of(self.source.files, self.given, False)

    @cached_property
    def _origins(self) -> dict[Path, str]:
        """The digest of each file's path, size and times, and of the flags that it is read with."""
        return origins_by_file(self.source, self.given)

    @cached_property
    def _earlier_parts(self) -> tuple[Part, ...]:
        """The parts of the store, of which its conversion is the first."""
        origins = (files_of(self.store.path).read_origin() or "").split()
        return self.store.manifest.parts or (Part(self.store.rows, origins),)

    def _parts_with(self, new: Store) -> tuple[Part, ...] | None:
        """Return the parts of the joined store, or None if --resume finds the rows there."""
        store, parts, digest = self.store, self._earlier_parts, _digest(new)
        if len(parts) == 1 and store.rows == new.rows:
            parts = (replace(parts[0], digest=_digest(store)),)
        if self.call.allow_repeat or all(part.digest != digest for part in parts):
            return *parts, Part(new.rows, sorted(self._origins.values()), digest)
        if not self.call.resume:
            raise UsageError(
                f"{store.path} already has a part with these very {new.rows:,} rows, so nothing "
                f"was added. Pass --resume if this repeats an earlier append, or {_TO_REPEAT}."
            )
        self._warn_of_repeat()
        return None

    def _warn_of_repeat(self) -> None:
        logger.warning(
            "%s already has the rows of this input, so nothing was added. If you need to, %s.",
            *(self.store.path, _TO_REPEAT),
        )


def _differs(store: Store, has: str, option: str) -> UsageError:
    return UsageError(f"{store.path} has {has}, which --append keeps. Leave out {option}.")


def _require_same_columns(old: Store, new: Store, is_matched: bool) -> None:
    """Refuse other columns. If the rows are matched, their reader has compared the names."""

    def described(store: Store) -> str:
        columns = store.manifest.columns
        if store.manifest.length:
            return "sequences"
        kind = "the indices of LIBSVM text" if columns.first_index is not None else "columns"
        if columns.first_index is None and not is_matched:
            kind = f"{columns.width or store.features:,} {'named ' * bool(columns.names)}columns"
        return kind + (f", hashed into {columns.hash_bits} bits" if columns.hash_bits else "")

    if (theirs := described(new)) != (ours := described(old)):
        raise InputError(
            f"{old.path} has {ours}, but the new rows have {theirs}. "
            "Give them as the store's own input was."
        )


def _require_same_labels(old: Store, new: Store) -> None:
    def described(store: Store) -> str:
        is_labelled = store.classes or store.measurements
        return "sets of labels" if store.multilabel else "labels" if is_labelled else "no labels"

    def listed(store: Store) -> str:
        return "measurements" if store.measurements else list_labels(store.classes)

    if (theirs := described(new)) != (ours := described(old)):
        raise InputError(
            f"{old.path} has {ours}, but the new rows have {theirs}. Label them as the store's are."
        )
    are_words = [any(isinstance(it, str) for it in store.classes[:1]) for store in (old, new)]
    if are_words[0] != are_words[1] and all(it.classes or it.measurements for it in (old, new)):
        remedy = AS_TEXT if are_words[0] else "convert all the data together"
        raise InputError(
            f"{old.path} has {listed(old)} for labels, but the new rows have {listed(new)}. "
            f"Label them as the store's are, or {remedy}."
        )
    classes = {*old.classes, *new.classes}
    if len(classes) > MAX_CLASSES and (old.multilabel or are_words[0]):
        raise InputError(
            f"The new rows would give {old.path} {len(classes):,} distinct labels, above the limit "
            f"of {MAX_CLASSES:,}. Leave out the rarest."
        )


def _with_bases(old: Store, new: Store) -> Columns:
    """Return the store's columns, with what the new rows tell of the base of their indices."""
    known, found = old.manifest.columns, new.manifest.columns
    hash_base = known.hash_base and found.hash_base
    return replace(known, hash_base=hash_base, stated_base=found.stated_base)


def _digest(store: Store) -> str:
    """Hash a store's content, in a way that depends neither on its blocks nor on its layout."""
    streams = defaultdict[str, xxhash.xxh3_128](xxhash.xxh3_128)
    # The same labels may be classes in one append, and measurements in a later one.
    has_numbers = not store.multilabel and not any(isinstance(it, str) for it in store.classes)
    numbers = np.array(store.classes if has_numbers else [], np.float64)
    for index, block in enumerate(store.blocks):
        for name, array in store.arrays(block_group(index)):
            if name == "labels" and len(numbers):
                streams[name].update(numbers[array].data)
            elif name not in store.layout.arrays_for(0, 0):
                streams[name].update((np.diff(array) if name in dict(LISTS) else array).data)
        rows, height = (
            store.block_rows(index),
            ENTRIES_PER_SLICE * block.rows // (block.entries + 1),
        )
        for start in range(0, block.rows, height + 1):
            some = store.layout.to_sparse(rows.slice(start, start + height + 1))
            span = slice(some.indptr[0], some.indptr[-1])
            values = np.ones(some.entries()) if some.values is None else some.values[span]
            streams["lengths"].update(some.lengths().data)
            streams["indices"].update(some.indices[span].astype(np.uint32).data)
            streams["values"].update(values.astype(np.float64).data)
    digests = sorted((name, stream.hexdigest()) for name, stream in streams.items())
    described = digests, [] if has_numbers else store.classes, store.manifest.index_base
    return xxhash.xxh3_128_hexdigest(ascii(described).encode())
