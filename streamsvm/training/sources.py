"""The training data and the held-out data, as stores. Anything else is converted for the run."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from streamsvm.columns import Columns
from streamsvm.events import Listener
from streamsvm.models.alignment import store_under
from streamsvm.readers import Input, identify, require_taken
from streamsvm.readers.labels import for_classes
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
        """For each input, the name of its format, or the columns of a store."""
        return [it.kind if isinstance(it, Input) else it.manifest.columns for it in self._sources]

    def as_stores(
        self, resources: Resources, listener: Listener, stack: ExitStack
    ) -> tuple[NamedStore, NamedStore | None]:
        def opened(k: int, like: Store | None = None) -> NamedStore:
            options = for_classes(self._options, like.classes if like else ())
            if isinstance(source := self._sources[k], Input):
                known = _read_as(like, source)
                converted = temporary_store(source, options, known, resources, listener)
                source = stack.enter_context(converted)
            return NamedStore(store_under(options, source, self._names[k]), self._names[k])

        # The smaller input goes first, so that a fault in it costs little. But any other than
        # text has to be read as the training data was.
        if self.sides in (["libsvm"] * 2, ["dna"] * 2):
            other = opened(1)
            return opened(0), other
        data = opened(0)
        return data, opened(1, like=data.store) if self._sources[1:] else None


def _read_as(training: Store | None, source: Input) -> Columns:
    """Return the columns to read data into. Only a reader can hash them or give them roles.

    Any others are read as they are, and matched once they are a store.
    """
    known = training.manifest.columns if training else Columns()
    is_table = not known.is_plain and source.kind != "libsvm"
    return known if known.hash_bits or is_table else Columns()


def paths_in_words(data: Any) -> str:
    return ", ".join(map(str, paths_of(data)))
