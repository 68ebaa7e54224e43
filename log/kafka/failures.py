"""kafka-python's errors as threadlog's."""

from collections.abc import Iterator
from contextlib import contextmanager

from kafka.errors import (
    AuthorizationError,
    KafkaConfigurationError,
    KafkaError,
    LogTruncationError,
    OffsetOutOfRangeError,
)

from threadlog.log.kafka.address import KafkaAddress
from threadlog.schemas.errors import InvalidInput, LogMismatch, LogUnavailable


@contextmanager
def explained(address: KafkaAddress) -> Iterator[None]:
    try:
        yield
    except KafkaConfigurationError as error:
        raise InvalidInput(f"the settings for {address} are wrong: {error}") from error
    except (OffsetOutOfRangeError, LogTruncationError) as error:
        raise LogMismatch(f"{address} no longer holds records that it held: {error}") from error
    except AuthorizationError as error:
        raise LogUnavailable(f"the ACLs of {address} do not allow this: {error}") from error
    except (KafkaError, OSError) as error:
        raise LogUnavailable(f"cannot use {address}: {error}") from error
