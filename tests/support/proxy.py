"""A proxy that, like PgBouncer and the clouds' own, gives its clients a pid that is not their backend's."""

import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from pgmoor.wire.frontend import GSS_REQUEST, SSL_REQUEST


def _take(source, count):
    data = source.recv(count, socket.MSG_WAITALL) if count else b""
    if len(data) < count:
        raise ConnectionResetError
    return data


def _refuse_encryption(client, _):
    while client.recv(8, socket.MSG_PEEK | socket.MSG_WAITALL)[4:] in (SSL_REQUEST, GSS_REQUEST):
        _take(client, 8)
        client.sendall(b"N")


def _hide_pid(server, client):
    kind = b""
    while kind != b"Z":
        header = _take(server, 5)
        kind, body = header[:1], _take(server, int.from_bytes(header[1:]) - 4)
        client.sendall(header + (b"\x7f" + body[1:] if kind == b"K" else body))


def _pipe(source, target, opening):
    with suppress(OSError):
        opening(source, target)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


@contextmanager
def pid_hiding_proxy(url):
    """Gives the URL that leads through it."""
    parts, sockets = urlsplit(url), []

    def serve(listener):
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection((parts.hostname, parts.port))
                for source, target, opening in ((client, server, _refuse_encryption), (server, client, _hide_pid)):
                    sockets.append(source)
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_pipe, args=(source, target, opening), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        login = parts.netloc.rpartition("@")[0]
        yield parts._replace(netloc=f"{login}@127.0.0.1:{listener.getsockname()[1]}").geturl()
        listener.shutdown(socket.SHUT_RDWR)
    for each in sockets:
        each.close()
