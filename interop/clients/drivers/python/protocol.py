"""The drivers' side of the protocol that driver.go describes."""

import json
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict


class Header(TypedDict):
    """A record header."""

    key: str
    value: str


class Record(TypedDict):
    """A record to produce."""

    key: str | None
    value: str | None
    headers: list[Header] | None


class Visit(TypedDict):
    """A stay at a secured listener, as visit.go describes."""

    addr: str
    topic: str
    count: int
    pauseMillis: int
    protocol: str
    authority: str
    identity: str
    mechanism: str
    user: str
    password: str
    tokenUrl: str
    token: str


class Request(TypedDict):
    """What the test asks for. Each op reads only the fields that it needs."""

    addr: str
    op: str
    topic: str
    group: str
    codec: str
    records: list[Record]
    partitions: int
    key: str
    value: str
    protocol: str
    target: str
    count: int
    visits: list[Visit]


def encode(text: str | None) -> bytes | None:
    """Convert a key or a value, keeping null."""
    return None if text is None else text.encode()


def decode(data: bytes | None) -> str | None:
    """Convert a key or a value, keeping null."""
    return None if data is None else data.decode()


def headers_of(record: Record) -> list[tuple[str, bytes]]:
    """Return a record's headers in the form that both clients take."""
    return [(header["key"], header["value"].encode()) for header in record["headers"] or []]


def emit(
    partition: int | None,
    offset: int | None,
    key: bytes | None,
    value: bytes | None,
    headers: Iterable[tuple[str, bytes]],
) -> None:
    """Print a consumed record."""
    record = {
        "partition": partition,
        "offset": offset,
        "key": decode(key),
        "value": decode(value),
        "headers": [{"key": name, "value": decode(data)} for name, data in headers],
    }
    print(json.dumps(record), flush=True)


def serve(
    produce: Callable[[Request], None],
    consume: Callable[[Request, threading.Event], None],
    visit: Callable[[Visit], None],
    answer: Callable[[Request], object],
) -> None:
    """Run the request on standard input. A consumer's event is set by SIGTERM."""
    request: Request = json.load(sys.stdin.buffer)
    match request["op"]:
        case "produce":
            produce(request)
        case "consume":
            stop = threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: stop.set())
            consume(request, stop)
        case "visit":
            with ThreadPoolExecutor(len(request["visits"])) as pool:
                failures = [stay.exception() for stay in [pool.submit(visit, each) for each in request["visits"]]]
            print(json.dumps(["" if failure is None else repr(failure) for failure in failures]))
        case _:
            print(json.dumps(answer(request)))
