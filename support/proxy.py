"""A TCP proxy on loopback that counts what passes, and breaks connections when told to."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Self

Direction = Literal["request", "reply"]


class Proxy:
    """It runs from its creation to the end of a `with` block."""

    def __init__(self, port: int) -> None:
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.bytes: dict[Direction, int] = {"request": 0, "reply": 0}
        self.losses = 0
        #: Asked about each piece. If true, the piece is lost and its connection with it.
        self.loses: Callable[[Direction, bytes], bool] = lambda *_: False
        self._open: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_next(self, direction: Direction) -> None:
        target = self.losses + 1
        self.loses = lambda going, _: going == direction and self.losses < target

    def redirect(self, port: int) -> None:
        """For the connections that follow."""
        self._target = ("127.0.0.1", port)

    def cut(self) -> None:
        for end in list(self._open):
            _shut(end)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            self._open |= {client, server}
            back = threading.Thread(target=self._pump, args=(server, client, "reply"), daemon=True)
            back.start()
            self._pump(client, server, "request")
            back.join()
            self._open -= {client, server}

    def _pump(self, source: socket.socket, sink: socket.socket, direction: Direction) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while piece := source.recv(1 << 16):
                if self.loses(direction, piece):
                    self.losses += 1
                    break
                self.bytes[direction] += len(piece)
                sink.sendall(piece)
        _shut(source)
        _shut(sink)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _shut(self._listener)
        self._listener.close()
        self.cut()


def _shut(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
