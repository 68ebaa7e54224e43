"""Every error that threadlog raises on purpose.

A write that raises `WriteOutcomeUnknown` may still land. A write that raises anything else did not.
"""

from typing import Any


class ThreadlogError(Exception):
    """The base of all threadlog errors."""


class InvalidInput(ThreadlogError, ValueError):
    """An argument cannot be stored or understood."""


class LimitExceeded(InvalidInput):
    """An input is past one of the stated limits."""


class LogNotFound(ThreadlogError):
    """There is no log at the address, and the caller did not ask to create one."""


class LogClosed(ThreadlogError):
    """The handle was closed."""


class LogUnavailable(ThreadlogError):
    """The log could not be reached or written in time."""


class WriteOutcomeUnknown(ThreadlogError):
    """A write was sent, and the log could not be reached to learn whether it landed."""


class WriteContended(ThreadlogError):
    """Other processes kept writing to the thread, and this write lost every attempt."""


class LogDamaged(ThreadlogError):
    """Stored records are altered or missing."""


class LogMismatch(ThreadlogError):
    """The log is not the one that was read before: it was recreated, cut short or repartitioned."""


class UnsafeTopic(ThreadlogError):
    """A Kafka topic has settings under which acknowledged records can be lost."""


class UpgradeRequired(ThreadlogError):
    """A newer threadlog wrote something that this one cannot read."""


class ProjectionFailed(ThreadlogError):
    """A projection could not be built. The log is unaffected."""


class QueryFailed(ThreadlogError):
    """A SQL query was refused or did not run."""


class CheckpointUnreadable(ThreadlogError):
    """A stored checkpoint cannot be decoded with this checkpointer's serializer."""


class Refusal(ThreadlogError):
    """A rule forbids the write, given what the log holds."""


class OwnershipLost(Refusal):
    """The run has been taken over or closed, so this writer may no longer write for it."""


class ReceiptMissing(Refusal):
    """A run cannot become a success before a satisfied delivery receipt is in the log."""


class ThreadBusy(Refusal):
    """The thread already has an active run, `run_id`."""

    def __init__(self, message: str, run_id: str = "") -> None:
        super().__init__(message)
        self.run_id = run_id


class RunExists(Refusal):
    """Another run already has this id."""


class RunFinished(Refusal):
    """A finished run cannot be reopened or given another outcome."""


class NotFound(Refusal):
    """No run or effect has this id."""


class IdempotencyConflict(Refusal):
    """The idempotency key has already admitted a run, whose row is `existing`."""

    def __init__(self, message: str, existing: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.existing = existing


class CheckpointModeMismatch(Refusal):
    """The graph would lose state that the thread keeps in delta channels."""


class EffectUnresolved(Refusal):
    """An outside action was begun and nobody knows whether it happened."""


class EffectFailed(ThreadlogError):
    """An outside action raised before its worker died; this repeats the recorded error."""
