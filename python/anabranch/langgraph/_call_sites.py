"""Where a node calls `publish` from, by which a rerun of it is matched with its earlier calls."""

from __future__ import annotations

import dis
import inspect
import zlib
from functools import lru_cache
from types import CodeType
from typing import TypeAlias

Site: TypeAlias = str | tuple[str, str, bool]
"""A key, or the version of the calling code, the place in it, and whether that is in a loop."""

_FRAMEWORK = ("anabranch.", "langgraph.", "langchain", "asyncio.", "concurrent.", "threading")


@lru_cache(maxsize=1024)
def _is_in_loop(code: CodeType, offset: int) -> bool:
    jumps = (it for it in dis.get_instructions(code) if "JUMP_BACKWARD" in it.opname)
    return any(it.argval <= offset <= it.offset for it in jumps if "NO_INTERRUPT" not in it.opname)


def call_site() -> Site:
    """Of the user's functions that are running, from the innermost up to the framework."""
    frames, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith(_FRAMEWORK):
            frames.append(frame)
        elif frames:
            break
    version = zlib.crc32(b"".join(it.f_code.co_code for it in frames))
    place = " ".join(str(it.f_lasti) for it in frames)
    return f"{version:08x}", place, any(_is_in_loop(it.f_code, it.f_lasti) for it in frames)
