"""What a checked shader and the host agree on. Templates see this module as `records`.

A finding or a printed line is a record of words. Its first word is a code: the kind in the top
four bits, a detail in the next eight, and the number of a `Site` in the rest.
"""

from dataclasses import dataclass
from enum import IntEnum

from ..layout import Type


class Kind(IntEnum):
    """Of those found in one dispatch the highest is reported, since it tends to cause the others.

    Each race comes in two kinds. In the higher one, the other invocation is known.
    """

    # For a texel, the byte or the cell is x + 65536 y, and a third word holds its layer or its z.
    PRINT = 0
    NAN = 1  # words: the byte
    UNWRITTEN = 2  # words: the byte
    LOCAL_RACE = 3  # words: the cell, and the other invocation's visit
    LOCAL_PAIR = 4
    GRID_RACE = 5  # detail: 1 if visitors are whole workgroups
    GRID_PAIR = 6
    BOUNDS = 7  # detail: which index; words: the index and the length
    BARRIER = 8  # words: this invocation's count of passes, and the other's
    ASSERT = 9


KIND_SHIFT, DETAIL_SHIFT = 28, 20
# A visit is a visitor's number, plus 1, above these flags. A local one has a phase above that.
WRITTEN, SHARED, IS_WRITE, VISITOR_SHIFT, PHASE_SHIFT = 1, 2, 4, 3, 14

# A count of a barrier's passes lies above the invocation's number in its workgroup, plus 1.
COUNT_SHIFT = 11

# Within a record, after the code. The host's upkeep fills in from PROGRAM to VALUES.
INVOCATION, PROGRAM, BATCH, GRID, VALUES = 1, 4, 5, 6, 8
MOST_VALUES = 16
RECORD = VALUES + MOST_VALUES
MOST_PRINTS = 1024

# Within the shadow buffer, whose first words are the runtime's error flag. There is a record for
# each kind; that of PRINT takes whatever has no other room.
SAW_NAN, PRINT_COUNT, FINDINGS = 5, 6, 8
PRINTS = FINDINGS + RECORD * len(Kind)
PRINTS_END = PRINTS + RECORD * MOST_PRINTS
FAULT_KIND = 2  # in the error flag: its first record holds a finding


@dataclass(frozen=True)
class Site:
    """A checked place in the source."""

    line: int
    text: str  # the expression, or the message of a print or an assert
    variable: str = ""
    writes: bool = False
    signed: tuple[bool, ...] = ()  # for each index
    component: bool = False  # it touches only a part of a vector
    values: tuple[Type, ...] = ()
    axes: tuple[str, ...] = ()  # in a texture, what each index is, such as "x" or "level"
