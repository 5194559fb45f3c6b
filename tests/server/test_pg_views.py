"""Subqueries and views keep their meaning: a volatile call runs once, and names stay bound."""

import re

import psycopg
import pytest

import anabranch

from .twins import assert_alike

NUMBERS = """
create sequence z
create table t (id int primary key, k int, price numeric(8, 2))
insert into t values (1, 30, 1.5), (2, 10, 2.5), (3, 40, 3.5), (4, 20, 4.5)
"""

VOLATILE = {
    "functions in from": """
select count(distinct n), count(*) from t, unnest(array[random()]) n
select count(distinct n), count(*) from t, generate_series(nextval('z'), 3) n
select nextval('z')
update t set k = n from t u, lateral (select nextval('z') * 0 + u.id n) l where u.id = t.id
select id, k from t order by id
""",
    "rows that are skipped or only counted": """
select nextval('z') from generate_series(1, 100) offset 99
select nextval('z'), id from t order by k limit 2 offset 1
select nextval('z'), id from t order by k limit 1 offset 2 for update
select nextval('z') union all select nextval('z') offset 1
with s as (select nextval('z') n from t) select n from s limit 1 offset 2
select nextval('z')
select count(*) from (select nextval('z') from generate_series(1, 10)) s
select nextval('z')
select max(id) from (select id, nextval('z') from t) s
select nextval('z')
with s as (select nextval('z') from t) select count(*) from s
select nextval('z')
select count(*) from t, lateral (select nextval('z') + t.id) s
select nextval('z')
""",
    "between": """
select id from t where nextval('z') between 2 and 3
select id, nextval('z') not between 8 and 10 from t
select nextval('z') * 1.5 between 0 and 30.1
select nextval('z')
select nextval('z') between null and 0, nextval('z') between null and 100
""",
    "subqueries": """
create table a (no int, label text)
with s as (select id, nextval('z') n from t) insert into a select n, 'R-' || n from s returning *
insert into a select n, 'R-' || n from (select nextval('z') n from t) s returning *
select n from (select nextval('z') n from t) s where n % 2 = 0
select n, n from (select nextval('z') n from t limit 3) s
with s as (select nextval('z') n) select n, n from s
select n, n from (values (nextval('z')), (nextval('z'))) s (n)
select n, n from (select nextval('z') n union all select nextval('z')) s
select n, n from (select * from (select nextval('z') n from t) s) u
create view v as select nextval('z') n from t
select n, n from v
update t set k = s.n, price = s.n from (select id, nextval('z') n from t) s where s.id = t.id
select count(*) from t where k = price
select bool_and(u = u and r = r and c = c)
 from (select gen_random_uuid() u, random() r, clock_timestamp() c from t) s
select pg_advisory_lock(7)::text
select ok, ok from (select pg_advisory_unlock(7) ok from t where id = 1) s
select nextval('z')
""",
    "beside an index": """
select id from t where id = nextval('z')
select id from t where id in (nextval('z') - 4, 0)
select id from t where id between nextval('z') - 8 and 3
select setval('z', 20)
select id from t where id = (select nextval('z') - 19)
""",
    "joins": """
select id, n from t cross join (select nextval('z') n) s order by id
select id, n from t, nextval('z') n order by id
select id, (select n + id from (select nextval('z') n) s) from t order by id
select id, (select n from (select nextval('z') + id n) s) from t order by id
select n, generate_series(1, 2) from (select nextval('z') n) s
with s as (select nextval('z') n) select id, n from t, s order by id limit 3
create view v as select nextval('z') n
select id, n from t, v order by id
update t set k = n from (select nextval('z') n) s returning k
select n from (select nextval('z') n from t) s limit 1
select nextval('z')
""",
    "with": """
with s as (select nextval('z') n) select (select n + id from s) from t order by id
with s as (select nextval('z') n), u as (select n from s)
 select (select n + id from u) from t order by id limit 3
with s as (select nextval('z') n from t) select n from s limit 2
with s as (select nextval('z') n from t) select a.n, b.n from s a join s b using (n) order by 1
with recursive s (i, n) as (select 1, nextval('z') union all select i + 1, nextval('z') from s)
 select n, n from s limit 3
""",
    "operands": """
select nextval('z') = 0 or nextval('z') + 1 = 3
select case nextval('z') when 0 then 0 when 3 then 1 else 2 end
select nextval('z') in (1, 2, 4), nullif(nextval('z'), 0), greatest(nextval('z'), 0)
select ascii(nextval('z')::text), ascii(''), ascii(null), ascii('é')
select percentile_disc(0.5) within group (order by -nextval('z')) from t
select array_agg(distinct nextval('z') % 3) from t
select nextval('z')
""",
    "keys": """
select nextval('z') n from t order by n desc
select nextval('z') * 1.5 n from t order by n desc
select nextval('z') from t order by nextval('z') desc
select array_agg(b) = array_agg(b order by b)
 from (select random() a, random() b from generate_series(1, 20) order by b) s
select distinct nextval('z') % 3 * 1.5 n from t order by n
select distinct on (n) nextval('z') % 2 n, id from t order by n, id
select nextval('z') % 3 n, count(*), sum(price) from t where id > 0 group by n order by n
select nextval('z') % 2, max(k) from t group by nextval('z') % 2 order by 1
select nextval('z') * 1.0 n union all select nextval('z') order by n desc
values (nextval('z') * 1.0), (nextval('z')) order by 1 desc
select nextval('z')
""",
    "after the sort": """
select nextval('z'), id from t order by k
select nextval('z') + price, *, (select t.k + 1) from t order by k desc limit 2
select nextval('z'), k > 15, count(*) from t group by 2 order by 3 desc
select nextval('z'), rank() over (order by k) from t order by id desc
select nextval('z'), id from t order by k limit 2 for update
select nextval('z'), generate_series(1, 2), id from t order by k, 2
select distinct on (k) nextval('z'), id from t order by k desc
create table a (no int, id int)
insert into a select nextval('z'), id from t order by k returning *
select nextval('z')
""",
}

LOANS = """
create table loans (id int, amt int); create table pay (loan int, spare int)
create table cust (cid int, name text)
insert into loans values (1, 5), (1, 5); insert into pay values (1, 0)
insert into cust values (1, 'Ann')
"""

VIEWS = {
    "added columns": """
create view joined as select name, amt from loans join cust on cid = id
create view paid as select id from loans where exists (select 1 from pay where loan = id)
create view nat as select * from loans natural join cust
create view different as select count(*) from (select distinct * from loans) s
create view whole as select to_jsonb(loans) from loans
create view above as select * from paid
alter table loans add name text, add serial_no serial, add loans int
alter table pay add id int default 11
select * from joined
select * from paid
select * from nat
select * from different
select * from whole
select * from above
create or replace view paid as select id from loans where exists (select from pay where loan = id)
select * from above
""",
    "renamed and dropped columns": """
create view paid as select id from loans where exists (select 1 from pay where loan = id)
alter table pay rename spare to id
select * from paid
alter table pay drop id
select * from paid
alter table pay add amt int default 0
create view own as select id from loans where exists (select 1 from pay where amt = 0)
alter table pay drop amt
create view different as select count(*) from (select distinct * from cust) s
create view whole as select to_jsonb(loans) from loans
alter table loans drop amt
select * from whole
alter table cust drop name
alter table cust drop name cascade
select * from different
""",
    "renamed tables": """
create table t (id int, a numeric(8, 2), w text); insert into t values (1, 8.20, 'E')
create view v as select t.id, a / 3 third, lower(w) from t
create view above as select third * 2, amt from v join loans using (id)
create view broken as select 7 / (id - 1) from t
create view matched as select w ~ 'E', a from t
alter table t rename to u; create table t (id int)
alter table u rename a to b; alter table u rename w to a; alter table loans rename id to no
select * from v
select * from above
select * from broken
select * from matched
alter table u drop b
drop table t
drop table u
""",
    "a view that grows": """
create view v as select loan from pay
create view w as select id from loans where exists (select 1 from v where loan = id)
create or replace view v as select loan, 9 as id from pay
select * from w
""",
    "translated again": """
create type st as enum ('open', 'paid'); create table t (id int, st st)
insert into t values (1, 'paid')
create view v as select id, st from t where st = 'paid' order by st
create view w as select id from v
alter type st add value 'x'
alter table cust rename cid to no
create or replace view v as select id, st from t order by st
alter table cust rename to clients
select * from v, w
""",
}


@pytest.mark.parametrize("script", VOLATILE)
def test_a_volatile_call_runs_once_for_each_row(shared, twin_url, script):
    # Branches that have a sequence of the same name share its counter.
    name = f"z{list(VOLATILE).index(script)}"
    assert_alike(shared, twin_url, re.sub(r"\bz\b", name, NUMBERS + VOLATILE[script].lstrip()))


@pytest.mark.parametrize(
    "source",
    [
        "t, lateral (select nextval('lateral_ids') + 0 * t.id n) l join u on true where u.t = t.id",
        "t cross join lateral (select random() + t.id n) l join u on u.t = t.id",
        "t left join lateral (select gen_random_uuid() n where t.id > 0) l on true "
        "left join u on u.t = t.id where u.id > 0",
        "t, lateral (select random() + t.id n) l, generate_series(1, 3)",
        "t, unnest(array[random() + t.id]) n, u where u.t = t.id",
        "(select n, generate_series(1, 3) from t, lateral (select random() + t.id n) l) s",
    ],
)
def test_a_lateral_call_runs_once_whatever_is_joined_after_it(conn, source):
    # PostgreSQL's own count depends on the plan that it picks.
    conn.execute("""
        create sequence lateral_ids; create table t (id int primary key);
        insert into t select generate_series(1, 4);
        create table u as select id, id % 4 + 1 t from generate_series(1, 12) id
    """)
    assert conn.execute(f"select count(distinct n), count(*) from {source}").fetchall() == [(4, 12)]


@pytest.mark.parametrize(
    "call",
    [
        "mode() within group (order by random()::numeric)",
        "array_agg(distinct random()::numeric)",
        "string_agg(distinct random()::text, ',')",
    ],
)
def test_an_aggregate_refuses_to_repeat_a_volatile_call(conn, call):
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="volatile argument"):
        conn.execute(f"select {call}")


@pytest.mark.parametrize("script", VIEWS)
def test_a_view_keeps_its_meaning(shared, twin_url, script):
    assert_alike(shared, twin_url, LOANS + VIEWS[script].lstrip())


@pytest.mark.parametrize("dialect", ["sqlite", "postgres", "merge"])
def test_a_view_follows_a_rename_from_anywhere(main, dialect):
    renames = ['t rename to "T 2"', '"T 2" rename a to x', '"T 2" rename b to a']
    if dialect != "merge":
        renames += ['"T 2" rename x to b', '"T 2" rename spare to y', '"T 2" rename w to spare']
    read = "select third::text, doubled::text, is_e from above, matched"
    with main.connect(dialect="postgres") as connection:
        connection.execute("create table t (a numeric(8, 2), b numeric(8, 2), w text, spare int)")
        connection.execute("insert into t values (8.20, 1, 'É', 0)")
        connection.commit()
        fork = main.fork()
        connection.execute("create view v as select a / 3 third, lower(w) from t")
        connection.execute("create view above as select third, b * 2 doubled from v, t")
        connection.execute("create view matched as select w ~* 'é' and a > b is_e from t")
        wanted = connection.execute(read).fetchall()
    assert wanted == [("2.7333333333333333", "2.00", True)]
    branch, spoken = (fork, "sqlite") if dialect == "merge" else (main, dialect)
    with branch.connect(dialect=spoken) as connection:
        for rename in renames:
            connection.execute(f"alter table {rename}")
        connection.execute("create table t (a int)")
    if dialect == "merge":
        fork.merge()
    with main.connect(dialect="postgres") as connection:
        assert connection.execute(read).fetchall() == wanted
        connection.execute("create or replace view v as select 1 / 3.0 third, 'e'::text lower")
        assert connection.execute(read).fetchall() == [("0.33333333333333333333", "2.00", True)]


@pytest.mark.parametrize("key", ["lower(w)", "n, lower(w)", "n", "j"])
def test_a_duplicate_key_is_shown_as_it_was_written(conn, key):
    conn.execute(f"create table u (w text, n numeric, j jsonb); create unique index on u ({key})")
    with pytest.raises(psycopg.errors.UniqueViolation) as caught:
        conn.execute("insert into u values ('É', 1, '1'), ('é', 1, '1')")
    assert caught.value.diag.message_detail == f"Key ({key}) already exists."


def test_a_rename_that_an_old_view_cannot_follow_is_refused(main):
    # As release 0.1.0 stored a view that SQLite cannot run, with no record of its names.
    main.executescript("""
        create table loans (note text);
        create view v as select null c1 where case
            when json_extract('{}', 'this view can be read only over the Postgres protocol')
            then 1 and exists (select 1 from loans) end
    """)
    with (
        main.connect(dialect="postgres") as connection,
        pytest.raises(anabranch.Error, match="renaming table loans, which view v uses"),
    ):
        connection.execute("alter table loans rename to credits")
