"""Single rows that are learned at once, and enter the ledger together."""

from abc import ABC, abstractmethod
from typing import Any

from pacbayes_pymc.online.progress import Progress


class Run(ABC):
    """Follows ordinary rows from a `start` that it leaves untouched.

    It declines any other row. The route of batches then takes that, so only one route has errors.

    Attributes
    ----------
    taken
        A record of each row that has been learned.
    """

    def __init__(self, start: Progress) -> None:
        self.start = start
        self.taken: list[Any] = []

    @abstractmethod
    def predict(self, x: dict[Any, Any]) -> Any:
        """Return the prediction for a row, or None to decline."""

    @abstractmethod
    def learn(self, x: dict[Any, Any], y: float) -> bool:
        """Learn a row with a checked response, or decline. After that it can only be `finished`."""

    @abstractmethod
    def finished(self) -> Progress:
        """Return the progress after the rows taken, of which there are some."""
