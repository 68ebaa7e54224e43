"""What all records share: the stamp, the event base class and the field types.

Replay validates with these same types, so a constraint may be loosened but never tightened.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError

from threadlog.schemas.errors import InvalidInput
from threadlog.schemas.values import clean_text, from_micros, parse_time, short_text

MAX_ID_CHARS = 1024
INTERNAL_THREAD_PREFIX = "@threadlog/"
_FIXED_BYTES = 256

Id = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_CHARS, pattern=r"^[^\x00]*$")]
Label = Annotated[str, StringConstraints(max_length=8 * MAX_ID_CHARS, pattern=r"^[^\x00]*$")]
Text = Annotated[str, BeforeValidator(lambda text: short_text(text) if isinstance(text, str) else text)]
Time = Annotated[datetime, BeforeValidator(parse_time)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
JsonText = Annotated[str, "json"]
JsonObject = Annotated[str, "json", "object"]

Role = Literal["data", "decision", "exclusive", "erasure"]


class Stamp(NamedTuple):
    """Who wrote a record and what they had read: all that is needed to tell whether it counts."""

    thread_id: str
    at: int
    """The writer's clock, in microseconds since 1970."""
    writer: int
    """A random number, new for each handle."""
    number: int
    """Counts the writer's groups."""
    position: int
    """The record's place in its group, from 0."""
    group_size: int
    basis: int
    """The seq up to which the writer had read the partition."""
    role: Role
    epoch: int
    """The seq that gave the writer ownership of the run it wrote for, or 0."""


class Event(BaseModel):
    """Something that happened on a thread."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: ClassVar[str]
    role: ClassVar[Role] = "decision"

    def __init__(self, /, **fields: Any) -> None:
        try:
            self.__pydantic_validator__.validate_python(fields, self_instance=self)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise InvalidInput(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None

    # Tells pydantic that validating a decoded record need not go through `__init__`.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def is_sound(self, stamp: Stamp) -> bool:
        """Whether its fields fit together as readers expect. A record whose fields do not is junk."""
        return True


class Part(BaseModel):
    """A record nested in an event."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def size_of(records: Iterable[Event | Part]) -> int:
    """About how many bytes the events hold, without encoding them."""
    size = 0
    for record in records:
        size += _FIXED_BYTES
        for value in record.__dict__.values():
            if type(value) is str or type(value) is bytes:
                size += len(value)
            elif type(type(value)) is type(Part):  # Spares every other field pydantic's slow `isinstance`.
                size += size_of([value])
    return size


class Fact(NamedTuple):
    """An event that counts, at its place in the log."""

    seq: int
    stamp: Stamp
    event: Event
    size: int
    """Bytes that the event takes in the log."""

    @property
    def thread_id(self) -> str:
        return self.stamp.thread_id

    @property
    def kind(self) -> str:
        return self.event.kind

    @property
    def run_id(self) -> str | None:
        return self.event.__dict__.get("run_id")

    @property
    def at(self) -> datetime:
        return from_micros(self.stamp.at)


def check_thread_id(thread_id: object) -> str:
    """Return a caller's thread id if it can be stored."""
    if not isinstance(thread_id, str) or not 0 < len(thread_id) <= MAX_ID_CHARS:
        raise InvalidInput(f"thread_id must be text of 1 to {MAX_ID_CHARS} characters")
    if "\x00" in thread_id or clean_text(thread_id) != thread_id:
        raise InvalidInput(f"thread_id {thread_id!r} holds a NUL or half a surrogate pair")
    if thread_id.startswith(INTERNAL_THREAD_PREFIX):
        raise InvalidInput(f"thread ids that start with {INTERNAL_THREAD_PREFIX!r} are reserved")
    return thread_id
