"""The training data and the held-out data, as stores. Anything else is converted for the run."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from streamsvm.columns import Columns
from streamsvm.events import Listener
from streamsvm.readers import Input, identify, require_taken
from streamsvm.resources import Resources
from streamsvm.settings import InputOptions
from streamsvm.store.conversion import temporary_store
from streamsvm.store.reading import Store, as_store, is_store
from streamsvm.training.paths import paths_of


class NamedStore(NamedTuple):
    store: Store
    name: str  # as the user knows the data, which a temporary store's path would not tell


class Sources:
    def __init__(self, data: Any, held_out: Any, options: InputOptions) -> None:
        given = [data] if held_out is None else [data, held_out]
        self._names, self._options = [paths_in_words(it) or "the data" for it in given], options
        self._sources: list[Store | Input] = [
            as_store(it) if is_store(it, options) else identify(it, options) for it in given
        ]
        require_taken(
            options, [it.kind if isinstance(it, Input) else "store" for it in self._sources]
        )
        libraries = {it.library_bytes for it in self._sources if isinstance(it, Input)}
        stores = (it.held_bytes for it in self._sources if isinstance(it, Store))
        self.held_bytes = sum(libraries) + sum(stores)

    def as_stores(
        self, resources: Resources, listener: Listener, stack: ExitStack
    ) -> tuple[NamedStore, NamedStore | None]:
        def opened(k: int, known: Columns) -> NamedStore:
            if isinstance(source := self._sources[k], Input):
                converted = temporary_store(source, self._options, known, resources, listener)
                source = stack.enter_context(converted)
            return NamedStore(source, self._names[k])

        first, *others = self._sources
        # The smaller input goes first, so that a fault in it costs little. But a table has to be
        # read as the training data was.
        if others and isinstance(first, Input) and first.kind in ("libsvm", "dna"):
            other = opened(1, Columns())
            return opened(0, Columns()), other
        data = opened(0, Columns())
        return data, opened(1, data.store.manifest.columns) if others else None


def paths_in_words(data: Any) -> str:
    return ", ".join(map(str, paths_of(data)))
