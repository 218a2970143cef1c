"""Reading and checking the user's rows."""

from pacbayes_pymc.data.outcome import Outcome
from pacbayes_pymc.data.overlap.fingerprint import Fingerprint
from pacbayes_pymc.data.rows import Rows, blocks
from pacbayes_pymc.data.table import Table

__all__ = ["Fingerprint", "Outcome", "Rows", "Table", "blocks"]
