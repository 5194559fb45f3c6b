"""The outer file as docs/format.md describes it, read and written without the engine."""

import sqlite3
from contextlib import closing, suppress

from xxhash import xxh3_64_intdigest

SCRIPT_SLOT = 0xFFFF


def varint(data, at):
    """A number, and where it ends."""
    number = shift = 0
    while True:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return number, at


def to_varint(number):
    return bytes([number & 127 | 128]) + to_varint(number >> 7) if number > 127 else bytes([number])


def unpack(block):
    """As much as can be read of `block` as LZ4."""
    out, source = bytearray(), iter(block)

    def length(nibble):
        more = 255 if nibble == 15 else 0
        while more == 255:
            nibble += (more := next(source))
        return nibble

    with suppress(StopIteration, IndexError):
        while len(out) < 1 << 20:
            token = next(source)
            for _ in range(length(token >> 4)):
                out.append(next(source))
            back = next(source) | next(source) << 8
            for _ in range(length(token & 15) + 4):
                out.append(out[-back])
    return bytes(out)


def pack(data):
    """An LZ4 block of literals only, for 15 bytes or more."""
    whole, rest = divmod(len(data) - 15, 255)
    return bytes([0xF0, *[255] * whole, rest]) + data


def with_checksum(seed, data):
    return data + (xxh3_64_intdigest(data, seed) & 0xFFFFFFFF).to_bytes(4, "little")


def packs(outer):
    """Each pack's key, and its objects by id, without their checksums."""
    for first, directory, data in outer.execute("select * from packs_v2").fetchall():
        (count, at), objects = varint(directory, 0), {}
        for _ in range(count):
            slot, at = varint(directory, at)
            length, at = varint(directory, at)
            objects[first >> 16 << 16 | slot], data = data[: length - 4], data[length:]
        yield first, objects


def traces(path, marker):
    """Where a closed database has a part of `marker`, which a delta may have cut."""
    parts = [marker[at : at + 8] for at in range(0, len(marker) - 7, 4)]
    places = {file.name: file.read_bytes() for file in path.parent.glob(f"{path.name}*")}
    with closing(sqlite3.connect(path)) as outer:
        for _, objects in packs(outer):
            places.update({f"object {id}": unpack(data) for id, data in objects.items()})
            # A script starts with its length.
            scripts = {id: data[4:] for id, data in objects.items() if id & 0xFFFF == SCRIPT_SLOT}
            places.update({f"script {id}": unpack(data) for id, data in scripts.items()})
    return [name for name, data in places.items() if any(part in data for part in parts)]


def rewrite_objects(path, change):
    with closing(sqlite3.connect(path)) as outer, outer:
        for first, objects in packs(outer):
            new = {id: with_checksum(id, change(data)) for id, data in objects.items()}
            entries = (to_varint(id & 0xFFFF) + to_varint(len(data)) for id, data in new.items())
            row = to_varint(len(new)) + b"".join(entries), b"".join(new.values()), first
            outer.execute("update packs_v2 set directory = ?, data = ? where first = ?", row)


def rewrite_record(path, name, change):
    with closing(sqlite3.connect(path)) as outer, outer:
        [(data,)] = outer.execute("select data from records_v2 where name = ?", [name])
        data = with_checksum(xxh3_64_intdigest(name.encode()), change(data[:-4]))
        outer.execute("update records_v2 set data = ? where name = ?", [data, name])
