"""The gateway's HTTP client, against a socket that says what the test tells it to."""

import asyncio
from contextlib import asynccontextmanager, suppress
from itertools import pairwise

import pytest
import uvloop
from hypothesis import given, strategies

from club.gateway.proxy import pool
from club.gateway.proxy.connection import Lost

from support.ports import reserve_port

OK = b"HTTP/1.1 200 OK\r\nX-Mine: a\r\n"
SIZED = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\nX-Trailer: b\r\n\r\n"
UNSIZED = b"HTTP/1.0 200 OK\r\nX-Mine: a\r\n\r\nhello"


@asynccontextmanager
async def engine(*pieces, hangs_up=False):
    """Answers every request with these pieces. Yields a pool, and the server's end of each connection."""
    writers = []

    async def serve(reader, writer):
        writers.append(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                await reader.readuntil(b"\r\n\r\n")
                for piece in pieces:
                    writer.write(piece)
                    await asyncio.sleep(0.001)
                if hangs_up:
                    writer.close()
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        yield pool.Pool(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"), writers
    finally:
        server.close()
        for writer in writers:
            writer.transport.abort()


async def asked(connections, method="GET"):
    connection = await connections.take()
    await connection.ask(method, b"/", [], b"")
    return connection


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def run(scenario):
    return uvloop.run(asyncio.wait_for(scenario, 30))


async def exchange(*pieces, method="GET", hangs_up=True):
    async with engine(*pieces, hangs_up=hangs_up) as (connections, _):
        connection = await asked(connections, method)
        names = [name for name, _ in connection.headers if name.startswith(b"X-")]
        return connection.status, names, await connection.read_all()


@given(
    strategies.sampled_from([SIZED, CHUNKED, UNSIZED, b"HTTP/1.1 103 Early\r\nX-Hint: c\r\n\r\n" + SIZED]),
    strategies.lists(strategies.integers(0, 120), max_size=3),
)
def test_a_reply_reads_the_same_however_it_is_framed_and_split(reply, cuts):
    pieces = [reply[start:end] for start, end in pairwise([0, *sorted(cuts), len(reply)])]
    assert run(exchange(*pieces)) == (200, [b"X-Mine"], b"hello")


@pytest.mark.parametrize("reply", [SIZED, CHUNKED])
def test_a_reply_that_is_cut_short_never_passes_for_whole(reply):
    for length in range(len(reply)):
        with pytest.raises(Lost):
            run(exchange(reply[:length]))


def test_what_is_no_http_or_not_there_is_lost_at_once():
    with pytest.raises(Lost):
        run(exchange(b"SSH-2.0-OpenSSH\r\n", hangs_up=False))
    with pytest.raises(Lost):
        run(pool.Pool(f"http://127.0.0.1:{reserve_port()}").take())


def test_the_reply_to_head_ends_with_its_headers():
    assert run(exchange(SIZED.removesuffix(b"hello"), method="HEAD", hangs_up=False)) == (200, [b"X-Mine"], b"")


def test_a_slow_reader_holds_the_engine_back_and_loses_nothing():
    size = 40 << 20  # more than the kernel's buffers take

    async def scenario():
        async with engine(OK + b"Content-Length: %d\r\n\r\n" % size, b"x" * size) as (connections, writers):
            connection = await asked(connections)
            await asyncio.sleep(0.3)
            first = await connection.read()
            assert len(first) < 1 << 20
            assert writers[0].transport.get_write_buffer_size()
            assert len(first) + len(await connection.read_all()) == size

    run(scenario())


@pytest.mark.parametrize(
    ("reply", "may_reuse", "is_reused"),
    [
        (SIZED, True, True),
        (SIZED, False, False),
        (SIZED.replace(b"X-Mine: a", b"Connection: close"), True, False),
        (SIZED[:-1], True, False),
    ],
)
def test_only_a_finished_connection_is_reused_and_another_is_opened_ahead(reply, may_reuse, is_reused):
    async def scenario():
        async with engine(reply) as (connections, writers):
            first = await asked(connections)
            await first.read()
            connections.give_back(first, may_reuse)
            await until(lambda: is_reused or (len(writers) == 2 and writers[0].is_closing()))
            await asyncio.sleep(0.05)
            second = await asked(connections)
            assert (second is first, len(writers)) == (is_reused, 1 if is_reused else 2)

    run(scenario())


@pytest.mark.parametrize("spoil", ["hangs up", "speaks unasked", "is kept waiting"])
def test_a_kept_connection_is_dropped_when_the_engine(spoil, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_S", 0.05 if spoil == "is kept waiting" else 60)

    async def scenario():
        async with engine(SIZED) as (connections, writers):
            first = await asked(connections)
            await first.read_all()
            connections.give_back(first, may_reuse=True)
            if spoil == "hangs up":
                writers[0].close()
            elif spoil == "speaks unasked":
                writers[0].write(b"HTTP/1.1 408 Request Ti")
            await until(lambda: not first.is_open)
            assert await (await asked(connections)).read_all() == b"hello"

    run(scenario())
