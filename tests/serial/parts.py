"""What the plain tests share."""


def stale(fork):
    """The conflicts that stop its merge, all of which must be stale ones."""
    conflicts = fork.merge(dry_run=True).conflicts
    assert {conflict.kind for conflict in conflicts} <= {"stale"}
    return conflicts


def column(data, sql):
    return [value for (value,) in data.execute(sql, watch=False)]
