"""`convert`: its target is checked and claimed, and the store appears whole or not at all."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from streamsvm.files.atomic import publish, require_writable, workspace
from streamsvm.files.locks import exclusive
from streamsvm.options import (
    Conversion,
    ConvertCall,
    InputOptions,
    takes,
)
from streamsvm.readers import Input, identify, require_taken
from streamsvm.readers.columns import Columns
from streamsvm.readers.matching import require_meaning
from streamsvm.reporting.errors import DamagedError, InputError, UsageError
from streamsvm.reporting.events import Listener
from streamsvm.store.disk_space import DiskNeeds, require_room
from streamsvm.store.journal import Journal, origin_of
from streamsvm.store.pipeline import Pipeline
from streamsvm.store.reading import Store, files_of
from streamsvm.store.stored_input import StoredInput, stores_in
from streamsvm.store.writing import StoreWriter
from streamsvm.store.zarr_files import ENTRIES
from streamsvm.system.resources import (
    HDF5_BYTES,
    HDF5_ENDINGS,
    STORE_ENDINGS,
    Resources,
    as_paths,
    parse_size,
)

logger = logging.getLogger(__name__)

_LARGEST_HDF5_CHUNK = 2**32 - 2**24


@takes(ConvertCall)
def convert(call: ConvertCall) -> Store:
    """Convert data into a store, which appears whole or not at all.

    `data` is a path or a list of paths (`-` is standard input), a store, (X, y), (X, y, weights),
    a data frame, or an iterator of the last three. X is a matrix, a data frame or a list of DNA
    strings. The other arguments are the flags of `streamsvm convert`.
    """
    data, target, options, listener = (
        call.data,
        Path(call.store),
        call.part(InputOptions),
        call.listener,
    )
    size = Conversion.block_size if call.block_size is None else parse_size(call.block_size)
    settings = call.part(Conversion, input=options, seed=call.seed or 0, block_size=size)
    resources = call.resources(target)
    overwrite, resume, compress, disk_check = (
        call.overwrite,
        call.resume,
        call.compress,
        call.disk_check,
    )
    is_hdf5 = _is_hdf5(target, settings)
    real = target.resolve() if target.is_symlink() else target
    require_writable(real)
    stores = stores_in(data, options)
    inputs = [
        *(it.path for it in stores),
        *(as_paths(data) or []),
        *filter(None, (settings.weight_file, settings.label_file)),
    ]
    with exclusive(target):
        _require_free(target, overwrite or resume, inputs)
        source = StoredInput.of(stores) if stores else identify(data, options)
        require_taken(options, [source.kind])
        sides: list[str | Columns] = [it.manifest.columns for it in stores]
        require_meaning(options, *(sides or [source.kind]))
        resources = resources.beside(source.library_bytes + HDF5_BYTES * is_hdf5)
        is_copy = len(stores) == 1 and (call.seed, call.block_size) == (None, None)
        is_copy &= replace(settings, compress=False) == Conversion()
        origin = origin_of(source.files, settings, is_copy)
        journal = Journal(real, resources.scratch, origin)
        if resume and (finished := _finished(target, origin, resources, listener)):
            journal.remove()
            return finished
        if target.exists() and not overwrite:
            raise UsageError(
                f"{target} exists, and is not a whole store of these flags and of the files as "
                "they are now. Pass --overwrite to replace it."
            )
        writer, skipped = StoreWriter(journal.folder, is_hdf5, compress, origin, listener), 0
        with journal.kept(resume):
            if not is_copy:
                checked = target if disk_check else None
                written, skipped = Pipeline(
                    source, settings, resources, writer, journal, checked
                ).run()
            else:
                if disk_check and not compress:
                    needs = DiskNeeds(0, stores[0].plain_bytes, False, is_hdf5)
                    require_room(needs, journal.folder, journal.folder, 0, target)
                written = writer.copy(stores[0], resources)
            _require_free(target, overwrite, [])
            publish(written, real)
        return Store(target, skipped)


@contextmanager
def temporary_store(
    source: Input, options: InputOptions, known: Columns, resources: Resources, listener: Listener
) -> Iterator[Store]:
    """A store in the scratch folder. Equal data gives an equal one, so checkpoints carry over."""
    with workspace(resources.scratch / "streamsvm") as folder:
        writer = StoreWriter(folder, False, False, None, listener)
        journal = Journal(folder, resources.scratch, None)
        pipeline = Pipeline(
            source, Conversion(input=options), resources, writer, journal, None, known
        )
        yield Store(*pipeline.run())


def _is_hdf5(target: Path, settings: Conversion) -> bool:
    if target.suffix not in STORE_ENDINGS:
        raise UsageError(
            f"The last argument names the store and must end in .zarr, .h5 or .hdf5, not {target}."
        )
    is_hdf5 = target.suffix in HDF5_ENDINGS
    if is_hdf5 and settings.compress and settings.block_size > _LARGEST_HDF5_CHUNK:
        raise UsageError("HDF5 cannot compress a block of over 4GB. Pass a smaller --block-size.")
    return is_hdf5


def _require_free(target: Path, overwrite: bool, inputs: list[Path]) -> None:
    if not target.exists():
        return
    if not files_of(target).looks_like_store():
        raise UsageError(f"{target} exists and is not a store, so it is kept. Name another.")
    if not overwrite:
        raise UsageError(f"{target} exists. Pass --overwrite to replace it.")
    if target.is_dir():
        if strays := sorted(it.name for it in target.glob("[!.]*") if it.name not in ENTRIES):
            raise UsageError(f"Replacing {target} would delete {strays[0]} in it. Move that out.")
        if not os.access(target, os.W_OK):
            raise UsageError(f"Cannot replace {target}: it is read-only.")
    if any(path.resolve().is_relative_to(target.resolve()) for path in inputs):
        raise UsageError(f"Replacing {target} would delete an input. Name another store.")


def _finished(
    target: Path, origin: str | None, resources: Resources, listener: Listener
) -> Store | None:
    """The store, if it is whole and comes from these very files and settings."""
    with suppress(DamagedError, InputError):
        if origin and target.exists() and files_of(target).read_origin() == origin:
            store = Store(target)
            store.check(resources, listener)
            logger.info("The conversion has already finished, with nothing left to do.")
            return store
    return None
