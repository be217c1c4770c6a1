"""An HTTP proxy on loopback that fails chosen requests, to stand between a test and its object store."""

import threading

from tests.support.object_store import Forwarder, Proxy

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
# Refused; dropped before the store has seen it; and carried out, with the answer dropped half-way.
FAULTS = ("503", "dropped", "cut")


class Handler(Forwarder):
    def forward(self):
        fault = self.server.next_fault()
        body = self.read_body()
        self.close_connection = fault in ("dropped", "cut")
        if fault == "dropped":
            return
        refusal = 503, [("Content-Length", str(len(SLOW_DOWN)))], SLOW_DOWN
        status, headers, content = refusal if fault == "503" else self.ask_store(body)
        content = b"" if self.command == "HEAD" else content
        if fault != "cut":
            self.reply(status, headers, content)
        elif content:
            self.reply(status, headers, content[: len(content) // 2])


class FaultyProxy(Proxy):
    def __init__(self, store_port):
        super().__init__(store_port, handler=Handler)
        self._lock = threading.Lock()
        self.fail(None, ())

    def fail(self, fault, positions):
        """Count requests from 0 again, and fail those at the `positions`."""
        self.requests, self._fault, self._positions = 0, fault, positions

    def next_fault(self):
        with self._lock:
            self.requests += 1
            return self._fault if self.requests - 1 in self._positions else None
