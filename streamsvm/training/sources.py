"""The training data and the held-out data, as stores. Anything else is converted for the run."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from streamsvm.columns import Columns
from streamsvm.events import Listener
from streamsvm.models.alignment import store_under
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

    @property
    def sides(self) -> list[str | Columns]:
        """What `require_meaning` needs to know of the data."""
        return [it.kind if isinstance(it, Input) else it.manifest.columns for it in self._sources]

    def as_stores(
        self, resources: Resources, listener: Listener, stack: ExitStack
    ) -> tuple[NamedStore, NamedStore | None]:
        def opened(k: int, known: Columns) -> NamedStore:
            if isinstance(source := self._sources[k], Input):
                # Reading hashes and names columns as in training. Others are matched as a store's.
                is_read_as_known = known.hash_bits or not (
                    known.is_plain or source.kind == "libsvm"
                )
                known = known if is_read_as_known else Columns()
                converted = temporary_store(source, self._options, known, resources, listener)
                source = stack.enter_context(converted)
            return NamedStore(store_under(self._options, source, self._names[k]), self._names[k])

        # The smaller input goes first, so that a fault in it costs little. But any other than
        # text has to be read as the training data was.
        kinds = {it.kind if isinstance(it, Input) else "store" for it in self._sources}
        if len(self._sources) > 1 and kinds in ({"libsvm"}, {"dna"}):
            other = opened(1, Columns())
            return opened(0, Columns()), other
        data = opened(0, Columns())
        return data, opened(1, data.store.manifest.columns) if self._sources[1:] else None


def paths_in_words(data: Any) -> str:
    return ", ".join(map(str, paths_of(data)))
