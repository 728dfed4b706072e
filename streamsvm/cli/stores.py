"""convert, info, verify and export."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import streamsvm
from streamsvm.cli.console import report, running
from streamsvm.cli.options import (
    HashBits,
    Json,
    Memory,
    Quiet,
    Scratch,
    Skipping,
    Threads,
    with_input_flags,
)
from streamsvm.errors import InputError
from streamsvm.settings import Conversion, InputOptions, ValueType


@with_input_flags
def convert(
    inputs: Annotated[
        list[Path],
        Argument(
            metavar="INPUT...",
            help="LIBSVM text, CSV, Parquet, .npz, .h5ad, DNA or stores; - is standard input.",
        ),
    ],
    store: Annotated[
        Path, Argument(metavar="STORE", help="The store to write: .zarr, .h5 or .hdf5.")
    ],
    seed: Annotated[
        int | None, Option(help=f"Seed of the shuffle.  [default: {Conversion.seed}]")
    ] = None,
    no_shuffle: Annotated[bool, Option("--no-shuffle", help="Keep the rows' order.")] = False,
    dtype: Annotated[
        ValueType, Option(help="Type of the values; auto is float32 where that loses nothing.")
    ] = Conversion.dtype,
    on_error: Skipping = InputOptions.on_error,
    hash_bits: HashBits = None,
    block_size: Annotated[
        str | None, Option(metavar="SIZE", help="Memory that a block takes.  [default: 16MiB]")
    ] = None,
    weight_file: Annotated[
        Path | None, Option(metavar="FILE", help="The rows' weights, one a line.")
    ] = None,
    label_file: Annotated[
        Path | None, Option(metavar="FILE", help="The rows' labels, one a line.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing store.")] = False,
    resume: Annotated[
        bool, Option("--resume", help="Continue an earlier conversion, if any.")
    ] = False,
    compress: Annotated[
        bool, Option("--compress", help="A smaller store, with slower passes.")
    ] = False,
    no_disk_check: Annotated[
        bool, Option("--no-disk-check", help="Start even if the disk seems too small.")
    ] = False,
    memory: Memory = None,
    threads: Threads = None,
    scratch: Scratch = None,
    quiet: Quiet = False,
    json: Json = False,
    **input_flags: Any,
) -> None:
    """Convert data into a store of shuffled blocks."""
    with running(quiet) as listener:
        written = streamsvm.convert(
            inputs,
            store,
            seed=seed,
            shuffle=not no_shuffle,
            dtype=dtype,
            on_error=on_error,
            hash_bits=hash_bits,
            block_size=block_size or None,
            weight_file=weight_file,
            label_file=label_file,
            overwrite=overwrite,
            resume=resume,
            compress=compress,
            disk_check=not no_disk_check,
            memory=memory,
            threads=threads,
            scratch=scratch,
            listener=listener,
            **input_flags,
        )
    report(written.info() | {"skipped": written.skipped}, json)


def info(
    path: Annotated[Path, Argument(help="A store, a model or a checkpoint.")],
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Describe a store, a model or a checkpoint."""
    with running(quiet, progress=False):
        from streamsvm.store.reading import is_store
        from streamsvm.training.checkpoint import is_checkpoint, newest_whole

        if not path.exists():
            raise InputError(f"{path}: no such file. Check the path.")
        if is_checkpoint(path):
            found = newest_whole(path).info()
        else:
            load = streamsvm.open_store if is_store(path, InputOptions()) else streamsvm.load_model
            found = load(path).info()
    report(found, json)


def verify(
    store: Annotated[Path, Argument(help="The store to check.")],
    memory: Memory = None,
    threads: Threads = None,
    scratch: Scratch = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Check every checksum and index of a store."""
    with running(quiet) as listener:
        opened = streamsvm.open_store(store)
        opened.verify(memory=memory, threads=threads, scratch=scratch, listener=listener)
    report({"ok": True} | {key: opened.info()[key] for key in ("rows", "blocks", "bytes")}, json)


def export(
    store: Annotated[Path, Argument(metavar="PATH", help="The store or the model to write out.")],
    output: Annotated[Path, Argument(help="The text file to write.")],
    weight_file: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the rows' weights, one a line.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace text that may not be an earlier export.")
    ] = False,
    memory: Memory = None,
    threads: Threads = None,
    scratch: Scratch = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Write a store as LIBSVM text or labelled sequences, or a model in LIBLINEAR's format."""
    with running(quiet) as listener:
        from streamsvm.atomic import require_distinct
        from streamsvm.models.export import is_model

        require_distinct(output, store)
        opened = (streamsvm.load_model if is_model(store) else streamsvm.open_store)(store)
        streamsvm.export(
            opened,
            output,
            weight_file=weight_file,
            overwrite=overwrite,
            memory=memory,
            threads=threads,
            scratch=scratch,
            listener=listener,
        )
    size = {"features": opened.features} if is_model(opened) else {"rows": opened.rows}
    report(size | {"output": str(output)}, json)
