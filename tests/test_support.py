import socket

import pytest

from support.machine import ReservedPort


@pytest.mark.linux_only("its rules for SO_REUSEADDR")
def test_a_reserved_port_is_kept_before_its_server_starts_and_after_it_stops():
    reserved = ReservedPort()
    address = ("127.0.0.1", reserved.number)
    for _ in range(2):
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(address)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        socket.create_server(address).close()
    reserved.release()
