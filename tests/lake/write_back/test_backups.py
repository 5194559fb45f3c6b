"""A backup leaves PostgreSQL to the original, until it is told to take over."""

import psycopg
import pytest

import anabranch

from ...server.twins import empty_database


def test_a_backup_touches_postgresql_only_once_it_has_taken_over(logical_postgres_url, tmp_path):
    with (
        empty_database(logical_postgres_url, "backed_up") as url,
        psycopg.connect(url, autocommit=True) as production,
    ):
        production.execute(
            "create table t (id serial primary key, n int); insert into t values (0, 0)"
        )
        with anabranch.open(tmp_path / "original.db") as db:
            job = db.main.sync_from_postgres(url, write_back=True).name
            db.main.fork("trial").execute("update t set n = 1")
            for name in "parted", "restored":
                db.backup(tmp_path / name)
            with anabranch.open(tmp_path / "parted") as copy:
                trial = copy.branch("trial")
                for refused in [
                    copy.sync,
                    trial.merge,
                    lambda: trial.execute("insert into t (n) values (2)"),
                    lambda: copy.drop_sync(job),
                ]:
                    with pytest.raises(anabranch.Error, match="this database is a backup"):
                        refused()
                copy.drop_sync(job, force=True)
                trial.merge()
            assert production.execute("select n from t").fetchall() == [(0,)]
            production.execute("insert into t (n) values (5)")
            db.sync()
            assert db.main.execute("select * from t").rows == [(0, 0), (1, 5)]

        with anabranch.open(tmp_path / "restored") as db:
            db.main.sync_from_postgres(url, write_back=True, rebuild=True)
            fork = db.main.fork()
            fork.execute("update t set n = n + 1")
            fork.merge()
            db.drop_sync(job)
        assert production.execute("select n from t order by id").fetchall() == [(1,), (6,)]
