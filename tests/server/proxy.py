"""A way to the brokers that a test can cut, while they go on serving everyone else."""

import socket
import threading
from contextlib import suppress


class BrokerProxy:
    """Brokers tell clients their own addresses, so each answer has those replaced with the proxy's."""

    def __init__(self, brokers):
        self._brokers = [(host, int(port)) for host, port in (b.rsplit(":", 1) for b in brokers.split(","))]
        self._listeners = [socket.create_server(("127.0.0.1", 0)) for _ in self._brokers]
        ports = [listener.getsockname()[1] for listener in self._listeners]
        self.address = ",".join(f"127.0.0.1:{port}" for port in ports)
        self._renames = {
            name.encode() + real.to_bytes(4): b"127.0.0.1" + own.to_bytes(4)
            for (_, real), own in zip(self._brokers, ports, strict=True)
            for name in ("127.0.0.1", "localhost")
        }
        self._connections, self._is_cut = [], False
        for listener, broker in zip(self._listeners, self._brokers, strict=True):
            _in_background(self._accept, listener, broker)

    def cut(self):
        self._is_cut = True
        _hang_up(self._connections)

    def mend(self):
        self._is_cut = False

    def close(self):
        _hang_up(self._listeners)
        self.cut()

    def _accept(self, listener, broker):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                upstream = socket.create_connection(broker)
                self._connections += [client, upstream]
                if self._is_cut:
                    _hang_up([client, upstream])
                    continue
                _in_background(self._forward, client, upstream)
                _in_background(self._forward, upstream, client)

    def _forward(self, source, target):
        with suppress(OSError):
            while size := source.recv(4, socket.MSG_WAITALL):
                message = source.recv(int.from_bytes(size), socket.MSG_WAITALL)
                for real, own in self._renames.items():
                    message = message.replace(real, own)
                target.sendall(size + message)
        _hang_up([source, target])


def _in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _hang_up(sockets):
    for each in list(sockets):
        with suppress(OSError), each:
            each.shutdown(socket.SHUT_RDWR)
