"""A TCP proxy on loopback that holds back everything that a server sends, as distance would.

python benchmarks/delaying_proxy.py PORT SERVER_PORT MILLISECONDS
"""

import asyncio
import sys

HOST = "127.0.0.1"
CHUNK_BYTES = 1 << 20


async def forward(source: asyncio.StreamReader, target: asyncio.StreamWriter, delay: float) -> None:
    """Pass each chunk on `delay` seconds after it came, so that the delays do not add up."""
    loop = asyncio.get_running_loop()
    try:
        while chunk := await source.read(CHUNK_BYTES):
            loop.call_later(delay, target.write, chunk)
    finally:
        loop.call_later(delay, target.close)


async def serve(port: int, server_port: int, delay: float) -> None:
    """Join each connection to one of its own to the server, until the process is ended."""

    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(HOST, server_port)
        await asyncio.gather(
            forward(from_client, to_server, delay=0),
            forward(from_server, to_client, delay),
            return_exceptions=True,
        )

    server = await asyncio.start_server(connect, HOST, port)
    await server.serve_forever()


if __name__ == "__main__":
    port, server_port, milliseconds = sys.argv[1:]
    asyncio.run(serve(int(port), int(server_port), float(milliseconds) / 1000))
