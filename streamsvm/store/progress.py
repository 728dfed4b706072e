"""How far a conversion has come: all that its two stages share, and all that is saved of it."""

import logging
from dataclasses import asdict, dataclass, field
from typing import Any

from streamsvm.readers.reader import Reader
from streamsvm.store.journal import Journal
from streamsvm.store.manifest import BlockInfo
from streamsvm.store.reordering import Reordering
from streamsvm.store.survey import Survey

logger = logging.getLogger(__name__)


@dataclass
class Progress:
    journal: Journal
    reader: Reader
    rows: Reordering  # those that are read, and not yet in a block
    survey: Survey = field(default_factory=Survey)
    is_read: bool = False
    blocks: list[BlockInfo] = field(default_factory=list)

    def save(self) -> None:
        """No batch may be on its way from the reader to the rows."""
        self.journal.save(self._to_document)

    def restore(self, state: dict[str, Any]) -> None:
        """The rows were opened from the same state."""
        self.reader.restore(state["reader"])
        self.survey, self.is_read = Survey.from_document(state["survey"]), state["is_read"]
        self.blocks = [BlockInfo(**block) for block in state["blocks"]]
        done = f"{len(self.blocks):,} blocks written" if self.is_read else "more to read"
        logger.info(
            "Resuming the conversion after %s rows, with %s.", f"{self.survey.rows:,}", done
        )

    def _to_document(self) -> dict[str, Any]:
        return {
            "reader": self.reader.bookmark(),
            "rows": self.rows.to_document(),
            "survey": self.survey.to_document(),
            "is_read": self.is_read,
            "blocks": [asdict(block) for block in self.blocks],
        }
