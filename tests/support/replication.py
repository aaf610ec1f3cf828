"""A Redis primary with a replica, and one address that leads to whichever is the primary."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from tests.support.processes import RedisServer, wait_until


@contextmanager
def replicated_pair(folder):
    for name in ("primary", "replica"):
        (folder / name).mkdir()
    no_delay = ("--repl-diskless-sync-delay", "0")
    with (
        RedisServer(folder / "primary", *no_delay) as primary,
        RedisServer(folder / "replica", *no_delay) as replica,
    ):
        replica.client.replicaof("127.0.0.1", primary.port)
        wait_for_replica(primary)
        yield primary, replica


def wait_for_replica(primary):
    """Wait until a replica has confirmed a write, which is when it starts to count."""

    def replica():
        return primary.client.info("replication").get("slave0", {})

    wait_until(lambda: replica().get("state") == "online")
    primary.client.function_flush()  # It is a write that needs no key, so it suits a cluster too.
    offset = primary.client.info("replication")["master_repl_offset"]
    wait_until(lambda: replica().get("offset", -1) >= offset)


def cut_off(replica, primary):
    replica.client.config_set("masteruser", "nobody")
    replica.client.config_set("masterauth", "wrong")
    primary.client.client_kill_filter(_type="replica")


def reconnect(replica):
    replica.client.config_set("masterauth", "")
    replica.client.config_set("masteruser", "")


class SharedAddress(socketserver.ThreadingTCPServer):
    """Like a managed service's DNS name: new connections go to `target`, and open ones stay."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = target
        self.url = f"redis://127.0.0.1:{self.server_address[1]}/0"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        address = ("127.0.0.1", self.server.target.port)
        with suppress(OSError), socket.create_connection(address) as upstream:
            other = {self.request: upstream, upstream: self.request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller = select.poll()
            ends = {end.fileno(): end for end in other}
            for end in other:
                poller.register(end, select.POLLIN)
            while True:
                for descriptor, _ in poller.poll():
                    if not (data := ends[descriptor].recv(65536)):
                        return
                    other[ends[descriptor]].sendall(data)
