"""A failed TLS call must not break the other connections of the same thread."""

import asyncio
import socket
import ssl
import sys
from contextlib import closing

import pytest
from distributed import Security
from tornado.iostream import SSLIOStream, StreamClosedError

from regsweep_pipeline.cluster import regsweep_tls_errors
from regsweep_pipeline.cluster.connection import ClusterManager
from tests.flows.project import wait_until


async def connect_streams(security):
    with socket.create_server(("127.0.0.1", 0)) as server:
        client_socket, server_socket = socket.create_connection(server.getsockname()), server.accept()[0]
    contexts = security.get_listen_args("scheduler"), security.get_connection_args("worker")
    streams = [
        SSLIOStream(context["ssl_context"].wrap_socket(raw, raw is server_socket, False))
        for context, raw in zip(contexts, (server_socket, client_socket), strict=True)
    ]
    await asyncio.gather(*(stream.wait_for_handshake() for stream in streams))
    return streams


def test_a_write_to_a_dead_peer_does_not_fail_the_next_read_on_another_connection():
    async def write_then_read():
        security = Security.temporary()
        (broken, dead_peer), (healthy, live_peer) = [await connect_streams(security) for _ in range(2)]
        with closing(broken), closing(healthy), closing(live_peer):
            dead_peer.close()
            with pytest.raises(StreamClosedError):  # noqa: PT012
                while True:
                    broken.write(b"x").add_done_callback(lambda future: future.exception())
            with pytest.raises(ssl.SSLWantReadError):  # ConnectionResetError without the fix
                healthy.socket.recv(1)

    regsweep_tls_errors.install_fix()  # a second installation is harmless
    asyncio.run(write_then_read())


def test_the_fix_reaches_worker_processes_that_join_later(tmp_path):
    (tmp_path / "cluster.toml").write_text(
        'use = "distributed:LocalCluster"\n[arguments]\nn_workers = 1\nhost = "127.0.0.1"'
    )
    with closing(ClusterManager(cluster=tmp_path / "cluster.toml")) as manager:
        client = manager.connect()
        client.cluster.scale(2)
        client.wait_for_workers(2)
        wait_until(lambda: all(client.run(lambda: "regsweep_tls_errors" in sys.modules).values()))
