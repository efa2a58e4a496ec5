"""Messages to the user, each with a logging level."""

import logging
from typing import Self


class Message(str):
    """A note with a logging level. It is a `str` because the public `notes` lists hold text.

    Parameters
    ----------
    text : str
        The note.
    level : int
        `logging.WARNING` is printed and stored. `logging.INFO` is only stored in run.json and
        listed by `neurodr check`.
    """

    level: int

    def __new__(cls, text: str, level: int = logging.WARNING) -> Self:
        message = super().__new__(cls, text)
        message.level = level
        return message

    @classmethod
    def info(cls, text: str) -> Self:
        """Create a message of level `logging.INFO`."""
        return cls(text, logging.INFO)

    def add_prefix(self, prefix: str) -> Self:
        """Return `prefix` followed by this message, at the same level."""
        return type(self)(prefix + self, self.level)


def to_message(note: str) -> Message:
    """Return `note` as a `Message`; plain text is a warning."""
    return note if isinstance(note, Message) else Message(note)


def is_info(note: str) -> bool:
    """Return whether the level of `note` is below `logging.WARNING`."""
    return to_message(note).level < logging.WARNING
