"""`convert` checks and locks its target, has the store written beside it, and publishes that."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamsvm.files.atomic import publish, require_distinct, require_writable, workspace
from streamsvm.files.locks import exclusive
from streamsvm.options import Conversion, ConvertCall, InputOptions, takes
from streamsvm.readers import Input, identify, require_taken
from streamsvm.readers.columns import Columns
from streamsvm.readers.matching import require_meaning
from streamsvm.reporting.errors import DamagedError, InputError, UsageError
from streamsvm.reporting.events import Listener
from streamsvm.store.appending import Appending, options_for
from streamsvm.store.disk_space import DiskNeeds, require_room
from streamsvm.store.journal import Journal, origin_of, origins_by_file
from streamsvm.store.pipeline import Pipeline
from streamsvm.store.reading import Store, files_of
from streamsvm.store.stored_input import StoredInput, stores_in
from streamsvm.store.writing import StoreWriter
from streamsvm.store.zarr_files import ENTRIES
from streamsvm.system.paths import HDF5_ENDINGS, STORE_ENDINGS, as_paths
from streamsvm.system.resources import HDF5_BYTES, Resources, parse_size

logger = logging.getLogger(__name__)

_LARGEST_HDF5_CHUNK = 2**32 - 2**24


@takes(ConvertCall)
def convert(call: ConvertCall) -> Store:
    """Convert data into a store, which appears whole or not at all.

    `data` is a path or a list of paths (`-` is standard input), a store, (X, y), (X, y, weights),
    a data frame, an iterator of the last three, or an AnnData object. X is a matrix, a data frame
    or a list of DNA strings. The other arguments are the flags of `streamsvm convert`.
    """
    target, settings = Path(call.store), _settings(call)
    resources = call.resources(target)
    _require_format(target, settings)
    _require_one_mode(call)
    destination = target.resolve() if target.is_symlink() else target
    require_writable(destination)
    stores = stores_in(call.data, settings.input)

    with exclusive(target):
        inputs = _input_paths(call.data, stores, settings)
        _require_replaceable(target, call.overwrite or call.resume or call.append, inputs)
        require_distinct(target, *(path for path in inputs if path.is_dir()))
        if call.append and target.exists():
            return _append(call, stores, settings, destination, resources)
        if call.append:
            logger.info("There is no store %s yet, so these rows are its first.", target)
        source, is_hdf5 = _identify(call.data, stores, settings.input), _is_hdf5(target)
        resources = resources.beside(source.library_bytes + _library_bytes(target))
        is_copy = _is_copy(call, stores, settings)
        origin = origin_of(source.files, settings, is_copy)
        journal = Journal(destination, resources.scratch, origin)

        if call.resume and (finished := _finished(target, origin, resources, call.listener)):
            journal.remove()
            return finished
        _require_overwrite(target, call.overwrite)

        if origin and len(source.files) > 1:  # An append may later name only some of the files.
            origin = " ".join([origin, *origins_by_file(source, settings).values()])
        writer = StoreWriter(journal.folder, is_hdf5, call.compress, origin, call.listener)
        checked_name = target if call.disk_check else None
        with journal.kept(call.resume):
            if is_copy:
                written, skipped = _copy(stores[0], writer, resources, checked_name), 0
            else:
                pipeline = Pipeline(source, settings, resources, writer, journal, checked_name)
                written, skipped = pipeline.run()
            _require_replaceable(target, call.overwrite, [])  # A file may have appeared meanwhile.
            publish(written, destination)
        return Store(target, skipped)


@contextmanager
def temporary_store(
    source: Input, options: InputOptions, known: Columns, resources: Resources, listener: Listener
) -> Iterator[Store]:
    """Convert an input into a store in the scratch folder, which is removed on exit.

    The same data always gives the same store, so a checkpoint carries over from one run to the
    next.
    """
    with workspace(resources.scratch / "streamsvm") as folder:
        writer = StoreWriter(folder, False, False, None, listener, is_temporary=True)
        journal = Journal(folder, resources.scratch, None)
        pipeline = Pipeline(
            source, Conversion(input=options), resources, writer, journal, None, known, False
        )
        yield Store(*pipeline.run())


def _append(
    call: ConvertCall,
    stores: list[Store],
    settings: Conversion,
    destination: Path,
    resources: Resources,
) -> Store:
    """Add the call's rows to its store, which is replaced at one stroke."""
    old = Store(target := Path(call.store))
    has_table = old.manifest.columns.table is not None
    source = _identify(call.data, stores, options_for(old, settings.input), has_table)
    resources = resources.beside(source.library_bytes + 2 * old.held_bytes - _library_bytes(target))
    appending = Appending(old, source, call, settings, resources)
    journal = Journal(destination, resources.scratch, appending.origin)
    if appending.has_finished():
        journal.remove()
        return old
    with journal.kept(call.resume):
        written, skipped = appending.run(journal)
        if written:
            _require_replaceable(target, True, [])  # A file may have appeared meanwhile.
            publish(written, destination)
    return Store(target, skipped)


def _require_one_mode(call: ConvertCall) -> None:
    if call.append and call.overwrite:
        raise UsageError("--append keeps the store's rows, and --overwrite drops them. Pass one.")
    if call.allow_repeat and not call.append:
        raise UsageError("--allow-repeat is an option of --append. Pass that too.")


def _settings(call: ConvertCall) -> Conversion:
    """Fill in the defaults of everything that decides the store's content."""
    options = call.part(InputOptions)
    block_size = Conversion.block_size if call.block_size is None else parse_size(call.block_size)
    return call.part(Conversion, input=options, seed=call.seed or 0, block_size=block_size)


def _input_paths(data: Any, stores: list[Store], settings: Conversion) -> list[Path]:
    companions = filter(None, (settings.weight_file, settings.label_file))
    return [*(store.path for store in stores), *(as_paths(data) or []), *companions]


def _identify(
    data: Any, stores: list[Store], options: InputOptions, expects_table: bool = False
) -> Input:
    """Find out which kind of input the data is, and refuse options that do not apply to it."""
    source = StoredInput.of(stores, options) if stores else identify(data, options, expects_table)
    require_taken(options, [source.kind])
    sides: list[str | Columns] = [store.manifest.columns for store in stores]
    require_meaning(options, *(sides or [source.kind]))
    return source


def _is_copy(call: ConvertCall, stores: list[Store], settings: Conversion) -> bool:
    """Tell whether the input is one store, of which only the format or the compression changes."""
    keeps_blocks = call.seed is None and call.block_size is None
    return len(stores) == 1 and keeps_blocks and replace(settings, compress=False) == Conversion()


def _copy(
    source: Store, writer: StoreWriter, resources: Resources, checked_name: Path | None
) -> Path:
    """Copy a store's blocks as they are. `checked_name` is as for `Pipeline`."""
    if checked_name and not writer.compress:
        needs = DiskNeeds(0, source.plain_bytes, frees_shuffle=False, is_packed=writer.is_hdf5)
        require_room(needs, writer.folder, writer.folder, 0, checked_name)
    return writer.copy(source, resources)


def _is_hdf5(target: Path) -> bool:
    return target.suffix in HDF5_ENDINGS


def _library_bytes(target: Path) -> int:
    return HDF5_BYTES * _is_hdf5(target)


def _require_format(target: Path, settings: Conversion) -> None:
    """Refuse a name that chooses no format, or a format that cannot hold such blocks."""
    if target.suffix not in STORE_ENDINGS:
        raise UsageError(
            f"The last argument names the store and must end in .zarr, .h5 or .hdf5, not {target}."
        )
    if _is_hdf5(target) and settings.compress and settings.block_size > _LARGEST_HDF5_CHUNK:
        raise UsageError("HDF5 cannot compress a block of over 4GB. Pass a smaller --block-size.")


def _require_replaceable(target: Path, overwrite: bool, inputs: list[Path]) -> None:
    """Refuse an existing target, unless it may be overwritten and holds nothing but a store."""
    if not target.exists():
        return
    if not files_of(target).looks_like_store():
        raise UsageError(f"{target} exists and is not a store, so it is kept. Name another.")
    if not overwrite:
        raise UsageError(f"{target} exists. Pass --overwrite to replace it.")
    if target.is_dir():
        if strays := sorted(path.name for path in target.glob("[!.]*") if path.name not in ENTRIES):
            raise UsageError(f"Replacing {target} would delete {strays[0]} in it. Move that out.")
        if not os.access(target, os.W_OK):
            raise UsageError(f"Cannot replace {target}: it is read-only.")
    if any(path.resolve().is_relative_to(target.resolve()) for path in inputs):
        raise UsageError(f"Replacing {target} would delete an input. Name another store.")


def _require_overwrite(target: Path, overwrite: bool) -> None:
    """Refuse a store that --resume did not recognise as its own, unless it may be overwritten."""
    if target.exists() and not overwrite:
        raise UsageError(
            f"{target} exists, and is not a whole store of these flags and of the files as "
            "they are now. Pass --overwrite to replace it."
        )


def _finished(
    target: Path, origin: str | None, resources: Resources, listener: Listener
) -> Store | None:
    """Return the existing store, if it is undamaged and comes from the same files and settings."""
    with suppress(DamagedError, InputError):
        recorded = files_of(target).read_origin() if target.exists() else None
        if origin and recorded and recorded.startswith(origin):
            store = Store(target)
            store.check(resources, listener)
            logger.info("The conversion has already finished, with nothing left to do.")
            return store
    return None
