"""convert, info, verify and export."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import streamsvm
from streamsvm.cli.console import report, running
from streamsvm.cli.options import Json, Memory, Quiet, Scratch, Threads
from streamsvm.errors import InputError
from streamsvm.settings import Conversion, InputFormat, OnError, ValueType


def convert(
    inputs: Annotated[
        list[Path],
        Argument(
            metavar="INPUT...", help="LIBSVM text or DNA, plain or compressed; - is standard input."
        ),
    ],
    store: Annotated[Path, Argument(metavar="STORE", help="The store to write, ending in .zarr.")],
    format: Annotated[InputFormat | None, Option(help="[default: told by the content]")] = None,
    seed: Annotated[int, Option(help="Seed of the shuffle.")] = Conversion.seed,
    no_shuffle: Annotated[bool, Option("--no-shuffle", help="Keep the rows' order.")] = False,
    dtype: Annotated[
        ValueType, Option(help="Type of the values; auto is float32 where that loses nothing.")
    ] = Conversion.dtype,
    on_error: Annotated[OnError, Option(help="What to do at a bad row.")] = Conversion.on_error,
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
    memory: Memory = None,
    threads: Threads = None,
    scratch: Scratch = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Convert data into a store of shuffled blocks."""
    with running(quiet) as listener:
        written = streamsvm.convert(
            inputs,
            store,
            format=format,
            seed=seed,
            shuffle=not no_shuffle,
            dtype=dtype,
            on_error=on_error,
            block_size=block_size or Conversion.block_size,
            weight_file=weight_file,
            label_file=label_file,
            overwrite=overwrite,
            memory=memory,
            threads=threads,
            scratch=scratch,
            listener=listener,
        )
    report(written.info() | {"skipped": written.skipped}, json)


def info(
    path: Annotated[Path, Argument(help="A store, a model or a checkpoint.")],
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Describe a store, a model or a checkpoint."""
    with running(quiet, progress=False):
        from streamsvm.training.checkpoint import Checkpoint, is_checkpoint

        if not path.exists():
            raise InputError(f"{path}: no such file. Check the path.")
        if is_checkpoint(path):
            found = Checkpoint(path).info()
        else:
            found = (streamsvm.open_store if path.is_dir() else streamsvm.load_model)(path).info()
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
        opened.verify(memory=memory, threads=threads, listener=listener)
    report({"ok": True} | {key: opened.info()[key] for key in ("rows", "blocks", "bytes")}, json)


def export(
    store: Annotated[Path, Argument(help="The store to write out.")],
    output: Annotated[Path, Argument(help="The text file to write.")],
    weight_file: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the rows' weights, one a line.")
    ] = None,
    memory: Memory = None,
    threads: Threads = None,
    scratch: Scratch = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Write a store as LIBSVM text or labelled sequences, in the input's row order."""
    with running(quiet) as listener:
        opened = streamsvm.open_store(store)
        streamsvm.export(
            opened,
            output,
            weight_file=weight_file,
            memory=memory,
            threads=threads,
            scratch=scratch,
            listener=listener,
        )
    report({"rows": opened.rows, "output": str(output)}, json)
