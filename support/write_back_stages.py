"""Faults at each stage of a merge that is written back to PostgreSQL through a `Proxy`."""

from collections.abc import Callable

from .proxy import Direction, Proxy

#: In order. Each is known by a request, and perhaps by something in a reply that comes after it.
STAGES: dict[str, tuple[bytes, bytes | None]] = {
    "locking": (b"anabranch: lock", None),
    "locked": (b"anabranch: lock", b"BEGIN\0"),
    "writing": (b"anabranch: write", None),
    "written": (b"anabranch: write", b"SET CONSTRAINTS\0"),
    "prepared": (b"anabranch: commit", None),
    "committed": (b"anabranch: commit", b"COMMIT\0"),
    "streamed": (b"anabranch: commit", b"anabranch.merge"),
}


def at_stage(proxy: Proxy, stage: str, act: Callable[[], object], *, lose: bool = True) -> None:
    """Calls `act` once, while the stage's message is held up. With `lose`, that never arrives."""
    request, reply = STAGES[stage]
    is_asked = is_done = False

    def loses(direction: Direction, piece: bytes) -> bool:
        nonlocal is_asked, is_done
        is_asked = is_asked or (direction == "request" and request in piece)
        if is_done or not is_asked or (reply and (direction != "reply" or reply not in piece)):
            return False
        is_done = True
        act()
        return lose

    proxy.loses = loses
