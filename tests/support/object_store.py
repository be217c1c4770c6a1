"""A real S3 server on loopback, and a proxy in front of it that counts and delays requests. The tests use them too."""

import json
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from fraudray.data.storage.location import Location
from fraudray.errors import RunError

KEY, SECRET = "testkey", "verysecret"
Answer = tuple[int, list[tuple[str, str]], bytes]
_SECONDS_TO_START = 120


def uri(port: int, path: str) -> str:
    return f"s3://{KEY}:{SECRET}@cards/{path}?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"


@contextmanager
def seaweedfs(folder: Path, volume_mb: int = 64) -> Iterator[int]:
    """The port of a server that has the bucket `cards`, and keeps it in `folder`."""
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{service}.port{kind}" for service in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    with ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", f"-master.volumeSizeLimitMB={volume_mb}"]
    command += ["-volume.max=100", *(f"-{name}={port}" for name, port in ports.items())]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            _make_bucket(ports["s3.port"])
            yield ports["s3.port"]
        finally:
            server.kill()


def _make_bucket(port: int) -> None:
    probe = Location.parse(uri(port, "probe") + "&allow_bucket_creation=true")
    deadline = time.monotonic() + _SECONDS_TO_START
    while time.monotonic() < deadline:
        with suppress(OSError, RunError):
            probe.filesystem.create_dir("cards")
            return probe.write_bytes(b"up")
        time.sleep(0.2)
    raise TimeoutError("SeaweedFS did not start.")


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def do_GET(self) -> None:
        self.server.log.append((self._kind(), urlsplit(self.path).path))
        time.sleep(self.server.delay)
        self.forward()

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _kind(self) -> str:
        query = parse_qs(urlsplit(self.path).query, keep_blank_values=True)
        if "uploads" in query or "uploadId" in query:
            return "MULTIPART"
        if self.headers["x-amz-copy-source"]:
            return "COPY"
        return "LIST" if "list-type" in query else "DELETE" if "delete" in query else self.command

    def forward(self) -> None:
        self.reply(*self.ask_store(self.read_body()))

    def read_body(self) -> bytes:
        """As it was sent, since the signature covers it."""
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks, size = [], None
        while size != 0:
            size = int(line := self.rfile.readline(), 16)
            chunks += [line, self.rfile.read(size + 2)]
        return b"".join(chunks)

    def ask_store(self, body: bytes) -> Answer:
        with closing(HTTPConnection("127.0.0.1", self.server.store_port)) as store:
            store.request(self.command, self.path, body, dict(self.headers))
            answer = store.getresponse()
            headers, content = answer.getheaders(), answer.read()
        if answer.chunked:
            headers = [pair for pair in headers if pair[0] != "Transfer-Encoding"]
            headers.append(("Content-Length", str(len(content))))
        return answer.status, headers, content

    def reply(self, status: int, headers: list[tuple[str, str]], content: bytes) -> None:
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)


class Proxy(ThreadingHTTPServer):
    """Serves while it is open as a context. `log` has each request's kind and path."""

    request_queue_size = 256  # with the usual 5, a burst of connections waits a second

    def __init__(self, store_port: int, delay: float = 0, handler: type[Forwarder] = Forwarder) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.store_port, self.delay, self.log = store_port, delay, list[tuple[str, str]]()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no error here."""
