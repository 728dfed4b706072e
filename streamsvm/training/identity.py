"""What makes two runs solve the same problem."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.columns import Columns
from streamsvm.engine.decimal_source import is_rounded
from streamsvm.models.linear import LinearModel, describe_features, kmers_of
from streamsvm.settings import Objective, flag, format_ranges
from streamsvm.store.reading import Store


@dataclass(frozen=True)
class Identity:
    data: dict[str, Any]
    objective: Objective
    kmers: KmerMap | None
    columns: Columns = field(default_factory=Columns)  # They change no optimum.
    search: dict[str, Any] | None = None  # what `tune` tries, and how it compares
    is_rounded: Callable[[], bool] = bool  # whether the store's values differ from the written ones

    @classmethod
    def of(cls, store: Store, objective: Objective, kmers: KmerMap | None) -> "Identity":
        manifest = store.manifest
        data = {"rows": store.rows, "features": store.features, "fingerprint": manifest.fingerprint}
        return cls(
            data, objective, kmers, manifest.columns, None, functools.partial(is_rounded, store)
        )

    @classmethod
    def from_document(cls, header: Mapping[str, Any]) -> "Identity":
        objective = Objective.from_document(header["objective"])
        return cls(header["data"], objective, kmers_of(header), search=header.get("search"))

    @classmethod
    def of_model(cls, model: LinearModel) -> "Identity":
        return cls(model.meta["data"], model.objective, model.kmers)

    def to_document(self) -> dict[str, Any]:
        return {
            "data": self.data,
            "objective": asdict(self.objective),
            "feature_map": describe_features(self.kmers),
        } | ({"search": self.search} if self.search else {})

    def mismatch(self, earlier: "Identity") -> str | None:
        """How the problem of an earlier run differs from this one, if it does."""
        if earlier.data["fingerprint"] != self.data["fingerprint"]:
            then, now = (
                f"{some['rows']:,} rows, {some['features']:,} features, "
                f"fingerprint {some['fingerprint'][:8]}"
                for some in (earlier.data, self.data)
            )
            return f"other data ({then}; now {now})"
        if bool(earlier.search) != bool(self.search):
            return f"a run of {'tune' if earlier.search else 'train'}"
        if changes := _changes(earlier.search or {}, self.search or {}):
            return f"another search ({'; '.join(changes)})"
        changes = _changes(vars(earlier.objective), vars(self.objective))
        changes += self.kmer_changes(earlier.kmers)
        return f"another objective ({'; '.join(changes)})" if changes else None

    def missing_flags(self, earlier: "Identity") -> str | None:
        """The flags that would make this the earlier run, if its loss or metric alone differ.

        Their defaults have changed, so a command line that ran before may now lack them.
        """
        metric = {"metric": earlier.search["metric"]} if self.search and earlier.search else {}
        search, objective, flags = self.search and self.search | metric, self.objective, []
        if (earlier.objective.loss, objective.loss) == ("hinge", "squared-hinge"):
            objective, flags = replace(objective, loss="hinge"), ["--loss hinge"]
        if search != self.search:
            flags.append(f"--metric {metric['metric']}")
        is_enough = not replace(self, objective=objective, search=search).mismatch(earlier)
        return " ".join(flags) if is_enough else None

    def kmer_changes(self, earlier: KmerMap | None) -> list[str]:
        if not (earlier and self.kmers):
            return []
        return _changes(vars(earlier.settings), vars(self.kmers.settings))


def _changes(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    def change(name: str) -> str:
        if name == "cost_matrix":
            return "was another"
        shown = format_ranges if name == "spectrum" else str
        then, given = (
            "not given" if it[name] is None else shown(it[name]) for it in (earlier, now)
        )
        return f"was {then}, now {given}"

    changed = (name for name in earlier if earlier[name] != now[name])
    return [f"{flag(name.removeprefix('centers_'))} {change(name)}" for name in changed]
