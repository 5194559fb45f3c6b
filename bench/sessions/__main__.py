import sys

from ..harness import comparison, in_new_process, print_table
from .measuring import seconds

PEERS = {
    "openai_agents": "OpenAI Agents SDK, SQLiteSession",
    "adk": "Google ADK, SqliteSessionService",
    "pydantic_ai": "Pydantic AI, SqliteConversationStore",
}


def main(turns: int, repeats: int) -> None:
    rows = []
    for framework, label in PEERS.items():
        pairs = [
            [in_new_process(seconds, framework, store, turns) for store in ("ours", "peer")]
            for _ in range(repeats)
        ]
        rows.append(comparison(label, pairs))
    print_table(
        f"The store's calls in a chat of {turns} turns",
        ["", "ours", "slowest", "the peer", "slowest", "speed"],
        rows,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
