"""Engines with plans that real budgets give only to large stores."""

from dataclasses import replace
from pathlib import Path

from streamsvm.engine import backend, memory
from streamsvm.engine.view import ViewSpec, open_view
from streamsvm.features.columns import StoredColumns


def plain_view(store):
    """Return a view of a store's columns, which needs no closing."""
    with open_view(store, ViewSpec(StoredColumns.of_store(store)), Path()) as view:
        return view


def cramp(patch=setattr, share=0.2, planner=backend):
    """Make `train` spill row state and planes, and keep only a share of the rows in memory."""

    def make_plan(source, *arguments, **options):
        roomy = memory.make_plan(source, *arguments, **options)
        least = 2.5 / len(source.blocks)  # Every plan has room for two blocks.
        return replace(
            roomy,
            row_vectors_in_memory=0,
            working_rows=int(max(share, least) * roomy.working_rows),
            working_entries=int(max(share, least) * roomy.working_entries),
            resident_blocks=0,
            plane_slots=min(roomy.plane_slots, 24),
            plane_slots_in_memory=4,
        )

    patch(planner, "make_plan", make_plan)
