"""A conversion of DNA counts its bases, which decide between the two layouts of sequences."""

import logging
from typing import NamedTuple

from streamsvm.blocks.sequences import (
    FRAME_WORDS,
    RaggedLayout,
    SequenceLayout,
    ambiguous_of,
    lengths_of,
    words_for,
)
from streamsvm.blocks.sparse import SparseRows
from streamsvm.readers.batch import note_ambiguous

logger = logging.getLogger(__name__)


class SequenceTotals(NamedTuple):
    """These describe the sequences read so far."""

    shortest: int = 2**32
    longest: int = 0
    bases: int = 0
    ambiguous: int = 0
    bare_words: int = 0
    name_words: int = 0

    def plus(self, rows: SparseRows) -> "SequenceTotals":
        """Count some more framed rows."""
        lengths, ambiguous = lengths_of(rows), int(ambiguous_of(rows).sum())
        words = int(words_for(lengths).sum()) + ambiguous
        return SequenceTotals(
            min(self.shortest, int(lengths.min())),
            max(self.longest, int(lengths.max())),
            self.bases + int(lengths.sum()),
            self.ambiguous + ambiguous,
            self.bare_words + words,
            self.name_words + rows.entries() - FRAME_WORDS * rows.size() - words,
        )

    def layout(self) -> SequenceLayout:
        return (SequenceLayout if self.shortest == self.longest else RaggedLayout)(self.longest)

    def note(self) -> None:
        note_ambiguous(self.ambiguous)
        if self.shortest < self.longest:
            lengths = f"{self.shortest:,} to {self.longest:,}"
            logger.info("The sequences differ in length, from %s bases.", lengths)
