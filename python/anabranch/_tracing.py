"""OpenTelemetry spans, for a program that has set up a tracer provider. Nothing here imports it."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

_NOTHING = nullcontext()


def span(name: str, **attributes: object) -> AbstractContextManager[None]:
    """The attributes are names and ids, and never users' data."""
    trace = sys.modules.get("opentelemetry.trace")
    # Another thread may be in the middle of importing it.
    provider = getattr(trace, "get_tracer_provider", lambda: None)()
    if provider is None or type(provider).__name__ in ("ProxyTracerProvider", "NoOpTracerProvider"):
        return _NOTHING
    return _recorded(trace, name, attributes)


@contextmanager
def _recorded(trace: Any, name: str, attributes: dict[str, object]) -> Iterator[None]:
    named = {f"anabranch.{key}": str(it) for key, it in attributes.items() if it is not None}
    with trace.get_tracer("anabranch").start_as_current_span(
        f"anabranch.{name}",
        attributes={"db.system.name": "anabranch", **named},
        # An error's message may hold data.
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(trace.StatusCode.ERROR)
            raise
