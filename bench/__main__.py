import argparse
import os
import platform

from . import (
    agents,
    chat,
    console,
    follow,
    fork,
    governance,
    growth,
    idle,
    lake,
    merge,
    pgbench,
    saver,
    scale,
    search,
    sessions,
    shared,
    sql,
    stale,
    store,
    workspace,
)

BENCHMARKS = {
    "chat": chat.run,
    "saver": saver.run,
    "sql": sql.run,
    "search": search.run,
    "scale": scale.run,
    "growth": growth.run,
    "fork": fork.run,
    "merge": merge.run,
    "stale": stale.run,
    "workspace": workspace.run,
    "store": store.run,
    "sessions": sessions.run,
    "governance": governance.run,
    "lake": lake.run,
    "follow": follow.run,
    "pgbench": pgbench.run,
    "agents": agents.run,
    "idle": idle.run,
    "shared": shared.run,
    "console": console.run,
}
HEADLINE = ["chat", "saver", "sql", "search", "scale"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"smaller sizes, fewer repeats, and by default only {', '.join(HEADLINE)}",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark: {', '.join(sorted(unknown))}")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in arguments.names or (HEADLINE if arguments.quick else BENCHMARKS):
        BENCHMARKS[name](arguments.quick)


if __name__ == "__main__":
    main()
