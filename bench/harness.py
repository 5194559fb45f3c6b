"""Running contenders apart, and printing what they measured."""

import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, Self, TypeVar

T = TypeVar("T")


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    """So that no contender inherits another's heap, caches or copy of SQLite."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


_resident: list[object] = []


def _settle(make: Callable[..., object], *arguments: object) -> None:
    _resident.append(make(*arguments))


def move_to_first_core() -> None:
    """One core of a virtual machine can be half as fast as another for seconds, and a process
    tends to stay on its own. So contenders start each turn on the same, and may then use all."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    os.sched_setaffinity(0, cores)


def _take_turn(method: str, *arguments: object) -> object:
    move_to_first_core()
    return _call(method, *arguments)


def _call(method: str, *arguments: object) -> object:
    return getattr(_resident[0], method)(*arguments)


class Resident:
    """An object that lives in a new process for the length of a `with` block."""

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_settle, make, *arguments).result()

    def call(self, method: str, *arguments: object) -> Any:
        return self._pool.submit(_call, method, *arguments).result()

    def take_turn(self, method: str, *arguments: object) -> Any:
        """For a call whose time is compared with another contender's."""
        return self._pool.submit(_take_turn, method, *arguments).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def peak_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def p99(times: Sequence[float]) -> float:
    """Of under 100, the slowest."""
    return sorted(times)[len(times) * 99 // 100]


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def comparison(label: str, pairs: Sequence[Sequence[float]]) -> list[str]:
    """Each side's median and p99, and how much faster ours is."""
    sides = list(zip(*pairs, strict=True))
    times = [duration(it) for side in sides for it in (median(side), p99(side))]
    return [label, *times, f"{median(sides[1]) / median(sides[0]):.2f}x"]


def compared(
    label: str, ours: Resident, theirs: Resident, method: str, repeats: int, *arguments: object
) -> list[str]:
    """The two take turns at a method that gives its own seconds."""
    pairs = [[it.take_turn(method, *arguments) for it in (ours, theirs)] for _ in range(repeats)]
    return comparison(label, pairs)


def folder_bytes(folder: Path) -> int:
    total = 0
    for file in folder.iterdir():
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f} MB"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}")
    for first, *rest in (header, *rows):
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("  " + "  ".join([first.ljust(widths[0]), *cells]), flush=True)
