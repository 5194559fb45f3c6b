"""Edits of the stored audit trail by someone who knows the format, and mends the checksums."""

import pytest

import anabranch
from anabranch import Corrupt

from . import stored


def write_as(path, *actors):
    for actor in actors:
        with anabranch.open(path, actor=actor) as db:
            db.main.execute(f"create table of_{len(db.main.log())} (id)")


def without_entry(events):
    """An entry has 12 bytes before its actor, whose names here are equally long."""
    start, end = (events.index(actor) - 12 for actor in (b"mallory", b"trudy-1"))
    return events[:start] + events[end:]


@pytest.mark.parametrize(
    ("edit", "is_detected"),
    [
        (lambda events: events, False),
        (lambda events: events.replace(b"mallory", b"someone"), True),
        (without_entry, True),
    ],
    ids=["none", "edited", "removed"],
)
def test_a_sealed_entry(path, edit, is_detected):
    write_as(path, "alice-1", "mallory", "trudy-1")
    with anabranch.open(path) as db:
        entries, rewritten = db.verify_audit().entries, []

    def change(data):
        try:
            # After the marker, and the counts of the segment's fields and of its link's.
            chain_end = stored.varint(data, 4)[1] + 16
            events = stored.unpack(data[stored.varint(data, chain_end)[1] + 4 :])
        except IndexError:
            return data
        if not (b"mallory" in events and b"trudy-1" in events):
            return data
        rewritten.append(events := edit(events))
        block = len(events).to_bytes(4, "little") + stored.pack(events)
        return data[:chain_end] + stored.to_varint(len(block)) + block

    stored.rewrite_objects(path, change)
    assert rewritten
    with anabranch.open(path) as db:
        if is_detected:
            with pytest.raises(Corrupt, match="changed or removed"):
                db.verify_audit()
        else:
            assert db.verify_audit().entries == entries


def test_an_entry_that_is_not_sealed_yet(path):
    write_as(path, "mallory")
    stored.rewrite_record(path, "ref/main", lambda data: data.replace(b"mallory", b"someone"))
    with anabranch.open(path) as db, pytest.raises(Corrupt, match=r"tampered.*ref/main"):
        db.verify_audit()
