"""A blocking HTTP client over wasi:http. Copy it next to your app.py."""

from dataclasses import dataclass
from urllib.parse import urlsplit, urlunsplit

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler
from wit_world.imports import wasi_http_types as http
from wit_world.imports.streams import StreamError_Closed

MAX_WRITE_BYTES = 4096


@dataclass
class Response:
    status: int
    headers: dict[str, str]  # with names in lower case
    body: bytes


def request(
    method: str, url: str, headers: dict[str, str] | None = None, body: bytes = b""
) -> Response:
    """Raises ConnectionError unless a whole response arrives, whatever its status."""
    try:
        outgoing = _prepare(method, url, {**(headers or {}), "content-length": str(len(body))})
        sink = outgoing.body()
        with outgoing_handler.handle(outgoing, None) as future:
            _write(sink, body)
            with future.subscribe() as ready:
                ready.block()
            answer = future.get()
            assert isinstance(answer, Ok), "it is ready, and has not been taken before"
            if isinstance(answer.value, Err):
                raise answer.value
            return _read(answer.value.value)
    except Err as error:
        raise ConnectionError(error.value) from None


def _prepare(method: str, url: str, headers: dict[str, str]) -> http.OutgoingRequest:
    parts = urlsplit(url)
    fields = http.Fields.from_list([(name, value.encode()) for name, value in headers.items()])
    outgoing = http.OutgoingRequest(fields)
    outgoing.set_method(http.Method_Other(method))
    outgoing.set_scheme(http.Scheme_Http() if parts.scheme == "http" else http.Scheme_Https())
    outgoing.set_authority(parts.netloc)
    outgoing.set_path_with_query(urlunsplit(("", "", parts.path or "/", parts.query, "")))
    return outgoing


def _write(sink: http.OutgoingBody, body: bytes) -> None:
    try:
        with sink.write() as stream:
            for at in range(0, len(body), MAX_WRITE_BYTES):
                stream.blocking_write_and_flush(body[at : at + MAX_WRITE_BYTES])
        http.OutgoingBody.finish(sink, None)
    except Err:
        pass  # The response, or the lack of one, says better what went wrong.


def _read(incoming: http.IncomingResponse) -> Response:
    with incoming, incoming.headers() as fields, incoming.consume() as source:
        headers = {name: value.decode("latin-1") for name, value in fields.entries()}
        body = bytearray()
        with source.stream() as stream:
            try:
                while True:
                    body += stream.blocking_read(1 << 16)
            except Err as end:
                if not isinstance(end.value, StreamError_Closed):
                    raise
        return Response(incoming.status(), headers, bytes(body))
