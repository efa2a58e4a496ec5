"""The exception for invalid input, and a collector that raises several such errors at once."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input or usage.

    Parameters
    ----------
    *problems : str
        Each names its file, row or column, and what to do.

    Examples
    --------
    >>> InputError("clinical.csv has no column 'MMSE'.").problems
    ("clinical.csv has no column 'MMSE'.",)
    """

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class ErrorCollector(list[str]):
    """Collects the errors of independent steps, so that one run reports them all."""

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Catch an `InputError` in the block, and append its messages."""
        try:
            yield
        except InputError as error:
            self.extend(problem for problem in error.problems if problem not in self)

    def raise_if_any(self) -> None:
        if self:
            raise InputError(*self)
