"""Engines with plans that real budgets give only to large stores."""

from dataclasses import replace

from streamsvm.engine import plan
from streamsvm.training import run


def cramp(patch=setattr, share=0.2):
    """Make `train` spill its row state and keep only a share of the rows in its working set."""

    def make_plan(source, *arguments):
        roomy = plan.make_plan(source, *arguments)
        least = 2.5 / len(source.blocks)  # Every plan has room for two blocks.
        return replace(
            roomy,
            spill_row_state=True,
            working_rows=int(max(share, least) * roomy.working_rows),
            working_entries=int(max(share, least) * roomy.working_entries),
            resident_blocks=0,
        )

    patch(run, "make_plan", make_plan)
