"""Engines with plans that real budgets give only to large stores."""

from dataclasses import replace

from streamsvm.engine import backend, plan


def cramp(patch=setattr, share=0.2, planner=backend):
    """Make `train` spill row state and planes, and keep only a share of the rows in memory."""

    def make_plan(source, *arguments, **options):
        roomy = plan.make_plan(source, *arguments, **options)
        least = 2.5 / len(source.blocks)  # Every plan has room for two blocks.
        return replace(
            roomy,
            row_vectors_in_memory=0,
            working_rows=int(max(share, least) * roomy.working_rows),
            working_entries=int(max(share, least) * roomy.working_entries),
            resident_blocks=0,
            shelf_slots=min(roomy.shelf_slots, 24),
            shelf_slots_in_memory=4,
        )

    patch(planner, "make_plan", make_plan)
