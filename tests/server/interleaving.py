"""Several clients that take turns, here or in PostgreSQL, with no guess at how long it takes."""

import select
from contextlib import ExitStack

import psycopg
from psycopg import pq

WAITS = "waits"


class Clients(ExitStack):
    """`run` sends one statement, and returns once each client has an answer or waits for a lock."""

    def __init__(self, url, count, options=""):
        super().__init__()
        self.observer, *self.clients = (
            self.enter_context(psycopg.connect(url, autocommit=True, options=options))
            for _ in range(count + 1)
        )
        self.pids = [it.execute("select pg_backend_pid()").fetchone()[0] for it in self.clients]
        self.busy = set()
        self.callback(lambda: [client.close() for client in self.clients])

    def run(self, client, sql):
        """Give the answers that have come, by client."""
        assert client not in self.busy
        self.clients[client].pgconn.send_query(sql.encode())
        self.busy.add(client)
        answers = self.settle()
        return answers if client in answers else answers | {client: WAITS}

    def roll_back_all(self):
        is_open = lambda it: self.clients[it].info.transaction_status.name != "IDLE"  # noqa: E731
        while left := [it for it in range(len(self.clients)) if is_open(it)]:
            self.run(next(it for it in left if it not in self.busy), "rollback")

    def settle(self):
        answers = {}
        while True:
            for client in sorted(self.busy):
                connection = self.clients[client].pgconn
                connection.consume_input()
                if not connection.is_busy():
                    answers[client] = answer(connection)
                    self.busy.remove(client)
            if self._all_wait() and self._all_wait():
                return answers
            select.select([self.clients[it].pgconn.socket for it in self.busy], [], [], 0.001)

    def _all_wait(self):
        """Whether each busy client waits for an idle one, directly or through others."""
        blocking = "select pg_blocking_pids(%s::int)"
        left = {
            self.pids[it]: set(self.observer.execute(blocking, [self.pids[it]]).fetchone()[0])
            for it in self.busy
        }
        while stuck := [pid for pid, others in left.items() if others and not others & set(left)]:
            for pid in stuck:
                del left[pid]
        return not left


def answer(connection):
    """An error's SQLSTATE, a query's rows as text, or a command's tag."""
    result, *_ = iter(connection.get_result, None)
    if result.status == pq.ExecStatus.FATAL_ERROR:
        return result.error_field(pq.DiagnosticField.SQLSTATE).decode()
    if result.status != pq.ExecStatus.TUPLES_OK:
        return result.command_status.decode()
    cell = lambda row, column: (result.get_value(row, column) or b"").decode()  # noqa: E731
    return [
        ",".join(cell(row, column) for column in range(result.nfields))
        for row in range(result.ntuples)
    ]
