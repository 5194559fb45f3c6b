"""Writes inside WITH, upserts that meet a row twice, and EXPLAIN."""

import psycopg
import pytest

from .twins import assert_alike

TABLES = """
create table t (id serial primary key, name text unique, price numeric(8, 2), data bytea)
create table kids (id int primary key, t int references t on delete cascade)
create table archive (id int, name text, price numeric(8, 2))
insert into t values (1, 'a', 1.10, '\\x01'), (2, 'b', 2.20, null), (3, 'c', 3, '\\x')
insert into kids values (1, 1), (2, 2)
"""


def test_writes_inside_with(shared, twin_url):
    script = """
with u as (update t set price = price * 2 where id < 3 returning *) select * from u order by id
with u as (update t set price = price + 1 returning id, price)
 select u.price, t.price, t.data from u join t using (id) order by id
with u as (update t set price = 0 where id = 3) select price from t order by id
with old as (select * from t where id = 3),
 u as (update t set price = 9 from old where t.id = old.id
 returning t.id) select old.price from old, u
with d as (delete from t where id = 1 returning id, name, price) insert into archive select * from d
with d as (delete from t where id = 2 returning id) select kids.* from kids join d on d.id = kids.t
with i as (insert into t values (10, 'n') on conflict (name) do nothing returning id)
 select id from i union all select id from t where name = 'n'
with i as (insert into t values (11, 'n') on conflict (name) do nothing returning id)
 select id from i union all select id from t where name = 'n'
with u as (update t set price = 1 where name = 'z' returning 1)
 insert into t select 12, 'z' where not exists (select 1 from u) returning id
with a as (insert into t values (13, 'y') returning id), b as (insert into kids select 5, id from a
 returning *) select * from b
with i as (insert into t values (14, 'x')) update t set price = 5
with recursive n(i) as (select 20 union all select i + 1 from n where i < 22),
 i as (insert into archive (id) select i from n returning id) select sum(id) from i
with d as (delete from kids), i as (insert into t values (3, 'again')) select 1
select * from (with d as (delete from t returning *) select * from d) x
begin read only
with d as (delete from kids) select 1
rollback
select * from t order by id
select * from kids order by id
select * from archive order by id
"""
    assert_alike(shared, twin_url, TABLES + script.lstrip())


def test_an_upsert_changes_a_row_only_once(shared, twin_url):
    script = """
insert into t values (7, 'a', 1), (8, 'a', 2) on conflict (name)
 do update set price = excluded.price
insert into t values (7, 'n', 1), (8, 'n', 2) on conflict (name)
 do update set price = excluded.price
insert into t select n, 'b' from generate_series(7, 8) n on conflict (name) do update set price = 0
insert into t values (7, 'n', 1), (8, 'n', 2) on conflict (name) do nothing
insert into t values (9, 'a', 5), (10, 'b', 6) on conflict (name)
 do update set price = excluded.price
select * from t order by id
create table excluded (id int primary key, n int)
insert into excluded values (1, 1)
insert into excluded as e values (1, 5) on conflict (id) do update set n = e.n * 10 + excluded.n
 returning n
"""
    assert_alike(shared, twin_url, TABLES + script.lstrip())


def test_returning_refuses_a_subquery_that_would_see_its_own_changes(conn):
    conn.execute("create table t (n int)")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match='"t" in its own RETURNING'):
        conn.execute("insert into t values (1) returning (select count(*) from t)")


def test_explain_shows_the_plan_in_the_users_names(conn):
    conn.execute(TABLES.strip().replace("\n", ";"))

    def plan(sql, *params):
        return [line.strip(" ->") for [line] in conn.execute(f"explain {sql}", params or None)]

    join = "select * from kids k left join t on t.id = k.t order by k.t"
    assert plan(join) == [
        "Result",
        "Seq Scan on kids",
        "Index Scan using t_pkey on t (id=?)",
        "Sort",
    ]
    assert plan("delete from t where name = %s", "a")[:2] == [
        "Delete on t",
        "Index Scan using t_name_key on t (name=?)",
    ]
    assert plan("analyze update t set price = 0 where id > 1")[0] == "Update on t (actual rows=2)"
    assert conn.execute("select sum(price)::text, count(*) from t").fetchone() == ("1.10", 3)
    [[document]] = conn.execute("explain (format json) select * from t").fetchone()
    assert document["Plan"]["Plans"][0]["Node Type"] == "Seq Scan on t"
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="format xml"):
        plan("(format xml) select 1")


def test_a_subquery_inside_with_sees_the_outer_row(shared, twin_url):
    script = """
with x as (select (select column1 from (values (t.id)) v) as n from t) select * from x order by n
select * from (values (1)) v(a), lateral (values (a), (a + 1)) l
"""
    assert_alike(shared, twin_url, TABLES + script.lstrip())
