"""The ways an operation can fail. Each text is fit to show to the client."""

from typing import Any, TypeVar

T = TypeVar("T")


class Refusal(Exception):
    """A request that breaks a rule. `type` is a JMAP error name; other protocols map from it."""

    def __init__(self, type_: str, description: str, **details: Any) -> None:
        super().__init__(description)
        self.type = type_
        self.description = description
        self.details = details


def invalid(description: str, *properties: str) -> Refusal:
    return Refusal("invalidProperties", description, properties=list(properties))


def accepted(outcome: T | Refusal) -> T:
    """Raise a refusal that was held back for its turn."""
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome


class Unavailable(Exception):
    """The store cannot work just now (a full disk, a lost connection). Trying later may help."""


class NoSpace(Unavailable):
    """New content would cut into the reserve of free space."""


class Damaged(Exception):
    """Stored content is missing, or fails its authentication."""


class SetupError(Exception):
    """The store cannot be opened as configured. The text says what to do."""
