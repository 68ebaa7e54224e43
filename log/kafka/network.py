"""kafka-python's connections, with a deadline on each and the reason why they failed.

Left to itself, it waits for ever on a TLS handshake, spends a whole bootstrap on one silent broker,
reports a wrong password as a timeout, and leaves a thread behind whenever it cannot connect.
"""

import logging
import random
import ssl
from functools import partial
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

_MIN_SETUP_MS = 2000
_REFUSALS = (
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
    ssl.SSLCertVerificationError,
)
# At debug level these print a client's settings and each request, passwords included.
_INDISCREET_LOGGERS = ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser")


class ConnectionFailed(errors.KafkaError):
    def __str__(self) -> str:
        return str(self.args[0])


def keep_credentials_out_of_logs() -> None:
    for name in _INDISCREET_LOGGERS:
        logging.getLogger(name).addFilter(_is_above_debug)


def network_client(**settings: Any) -> Any:
    """For the `kafka_client` setting of a producer, consumer or admin client."""
    selector = NetworkSelector(**settings)
    return KafkaNetClient(selector, _Connections(selector, **settings))


def _is_above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


class _Connections(KafkaConnectionManager):
    def __init__(self, selector: Any, /, **settings: Any) -> None:
        super().__init__(selector, **settings)
        self._selector = selector
        self._setup_ms = max(settings["request_timeout_ms"] / 2, _MIN_SETUP_MS)
        self._watched: set[Any] = set()
        self._failed_nodes: set[Any] = set()
        self._failure: BaseException | None = None
        self._was_hung_up_on = False

    def bootstrap(self, timeout_ms: Any = None, refresh: bool = True) -> None:
        try:
            super().bootstrap(timeout_ms, refresh)
        except BaseException as error:
            reason = self._reason(timeout_ms / 1000)
            self.close()
            self._selector.close()
            if isinstance(error, errors.KafkaTimeoutError | ConnectionFailed):
                raise ConnectionFailed(reason) from None
            raise

    def _reason(self, seconds: float) -> str:
        failure = self._failure
        if isinstance(failure, ssl.SSLCertVerificationError):
            return f"the broker's certificate is not trusted: {failure.verify_message}"
        if isinstance(failure, errors.SaslAuthenticationFailedError):
            return "the broker refused the user name or password"
        if isinstance(failure, _REFUSALS):
            return "the broker does not offer this SASL mechanism at this port"
        silence = f"no broker answered in {seconds:g} s"
        if self._was_hung_up_on:
            return (
                f"{silence}; one hung up, so it may want other TLS or SASL settings, or a client certificate"
            )
        return f"{silence} ({failure})" if failure else silence

    def get_connection(self, node_id: Any, timeout_ms: Any = None, *rest: Any, **options: Any) -> Any:
        if not self.bootstrapped:
            if isinstance(self._failure, _REFUSALS):
                raise ConnectionFailed("refused")  # Asking again would only get the account locked.
            untried = {broker.node_id for broker in self.cluster.bootstrap_brokers()} - self._failed_nodes
            if untried and node_id in self._failed_nodes:
                raise errors.NodeNotReadyError(node_id)
        connection: Any = super().get_connection(node_id, timeout_ms, *rest, **options)
        if connection.initializing and connection not in self._watched:
            self._watched.add(connection)
            seconds = min(self._setup_ms, timeout_ms or self._setup_ms) / 1000
            self._selector.call_later(seconds, lambda: self._expire(connection))
            connection.init_future.add_callback(lambda _: self._failed_nodes.discard(node_id))
            connection.init_future.add_errback(partial(self._note, connection))
            if not self.bootstrapped:  # A broker that wants SASL hangs up only at the first real request.
                connection.close_future.add_errback(partial(self._note, connection))
        return connection

    async def _build_transport(self, node: Any, timeout_at: Any = None) -> Any:
        """A broker refuses a password and hangs up. If one read finds both, kafka-python drops the first."""
        transport = await super()._build_transport(node, timeout_at)  # type: ignore[misc]
        receive = transport._sock_recv

        def receive_before_hang_up() -> tuple[bytes, BaseException | None]:
            data, error = receive()
            return data, None if data else error

        transport._sock_recv = receive_before_hang_up
        return transport

    def least_loaded_node(self) -> Any:
        """Not a broker that has just failed to answer, while there is another to try."""
        node_id = super().least_loaded_node()  # type: ignore[no-untyped-call]
        others = {broker.node_id for broker in self.cluster.brokers()} - self._failed_nodes
        return random.choice(list(others)) if others and node_id in self._failed_nodes else node_id

    def _expire(self, connection: Any) -> None:
        self._watched.discard(connection)
        if connection.initializing:
            connection.close(errors.RequestTimedOutError("the connection was not set up in time"))

    def _note(self, connection: Any, error: BaseException) -> None:
        self._failed_nodes.add(connection.node_id)
        was_reached = connection.parser is not None or isinstance(error.__context__, ssl.SSLError)
        is_silence = isinstance(error, errors.RequestTimedOutError | errors.KafkaTimeoutError)
        self._was_hung_up_on |= was_reached and not is_silence
        if not isinstance(self._failure, _REFUSALS) or self.bootstrapped:
            self._failure = error.__context__ if isinstance(error.__context__, ssl.SSLError) else error
