"""Changes of the schema, in PostgreSQL's spelling."""

import psycopg
import pytest
from psycopg import errors

import anabranch

from .twins import assert_alike

SCRIPTS = {
    "tables": """
create table p (id bigserial primary key, name varchar(3) not null unique,
 "Is On" bool default true,
 price numeric(5, 2) default 1.5 check (price > 0), tags text[] default '{a}',
 data jsonb default '{}',
 n int default -1 null, twice int generated always as (n * 2) stored,
 born date default '2020-01-02')
create table p (a int)
create table if not exists p (a int)
insert into p (name) values ('a'), ('b') returning *
insert into p (name) values ('a')
insert into p (name) values ('long')
insert into p (name) values (null)
insert into p (name, price) values ('c', 0)
create table c (id int generated always as identity (start with 1), p bigint,
 parent int references c,
 primary key (id), constraint owner foreign key (p) references public.p on delete cascade)
insert into c (p) values (1) returning id
insert into c (id) values (7)
insert into c (p) values (99)
delete from p where id = 1
select count(*) from c
create table k (a int, b text, primary key (a, b)) with (fillfactor = 90)
insert into k values (null, 'a')
create table stamps (id uuid default gen_random_uuid(), at timestamptz not null default now())
insert into stamps default values returning id is null, at > now() - interval '1 hour'
create table bad (a int, a int)
create table bad (a int primary key, b int primary key)
create table bad (a int references nowhere)
create table bad (a int references k (a))
create table bad (a int, unique (b))
create table bad (a int default 'x')
create table bad (a serial default 1)
create table bad (a text generated always as identity)
create table bad (a int,)
create table bad (a int check (b > 0))
create table copied (x) as select id, price + 1 as more, name from p
select * from copied
create table unfilled as select * from p with no data
select * from unfilled
""",
    "dropping": """
create table p (id serial primary key, c int); create table c (p int references p on delete cascade)
insert into p default values; insert into c values (1)
create view v (n) as select count(*) from p
create view w as select n + 1 as m from v
create view unrelated as select c from p
select * from w
truncate p
drop table p
drop view v
drop table v
drop view p
drop table c, nowhere
truncate p cascade
select count(*) from c
insert into p default values returning id
truncate table p, c restart identity
insert into p default values returning id
insert into c values (1)
drop table p cascade
select * from w
insert into c values (5)
select * from c order by p
drop table if exists c, nowhere
create table p (id serial primary key, c int); create table c (p int references p)
create view v as select c from p
drop table c
select * from v
""",
    "views": """
create table t (a int, b bool, c date); insert into t values (1, true, '2020-01-31')
create view v as select *, c + 1 as d, '*/' as e from t
create view v as select 1
alter table t add z int
select * from v
alter table t drop a
alter table t alter b type text
alter table t drop z
create or replace view v as select 1 as a
create or replace view v as select *, c + 1 as d, '*/' as e, 2 as f from t
select * from v
create view plain as select a, b from t
drop view v
alter table t rename a to x
alter table t rename to u
select * from plain
alter table u drop b cascade
select * from plain
""",
    "indexes": """
create table t (a int, b text); insert into t values (1, 'a'), (1, 'A')
create index on t (a, b desc)
create index on t (a, b)
create unique index one on t (a)
create unique index one on t using btree ((a + 1)) where b = 'a'
create index one on t (b)
create index if not exists one on t (b)
create index on t (nope)
insert into t values (1, 'a')
alter index one rename to two
select indexname from pg_indexes where tablename = 't' order by 1
drop index two, t_a_b_idx1
drop index two
drop index if exists two
insert into t values (1, 'b')
create unique index key on t (b); create table c (b text references t (b))
drop index key
drop index key cascade
insert into c values ('z')
""",
    "altering": """
create table t (a int, b text); insert into t values (1, '10'), (2, null); create index on t (b)
alter table t add column c int not null default 5, add d timestamptz default now(),
 add e text unique
alter table t add f int not null
alter table t add c int
alter table t add if not exists c int, add check (c > 0)
alter table t add constraint big check (a > 1)
alter table t alter b set not null
alter table t alter column b type int
alter table t alter column b type int using b::int + a
alter table t alter c type bigint, alter b set default 7, alter a set not null
insert into t (a) values (3) returning a, b, c, d is null
alter table t alter b drop default, alter a drop not null, drop e,
 drop column if exists nope, drop d
insert into t (a) values (4) returning *
alter table only t add primary key (a)
alter table t add primary key (b)
alter table t alter a drop not null
alter table t add unique (c)
create table c (t int); insert into c values (9)
alter table c add constraint link foreign key (t) references t
update c set t = 1
alter table c add constraint link foreign key (t) references t on delete cascade
alter table t alter c drop default
select * from c
alter table t drop constraint t_pkey
alter table t rename column a to id
alter table t rename id to b
alter table t rename to parent
alter table c rename constraint link to tie
insert into c values (9)
alter table c drop constraint link
alter table c drop constraint tie, add id serial primary key
insert into c values (9) returning *
alter table parent drop c
select * from parent order by id
select indexname from pg_indexes where tablename = 'parent' order by 1
alter table nowhere add a int
alter table if exists nowhere add a int
begin; alter table parent drop b, add x int; rollback
alter table parent add y int, add y int
select * from parent order by id
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_does_what_it_does_in_postgresql(server, twin_url, name):
    # A server of its own, since all tables of one name draw their ids from one counter.
    assert_alike(server, twin_url, SCRIPTS[name])


def test_a_broken_constraint_is_named(conn):
    conn.execute(
        "create table t (a int unique, b int constraint big check (b > 9), c int not null)"
    )
    conn.execute("insert into t values (1, 10, 0)")
    for row, names in [
        ("1, 10, 0", ("t_a_key", None)),
        ("2, 1, 0", ("big", None)),
        ("2, 10, null", (None, "c")),
    ]:
        with pytest.raises(psycopg.IntegrityError) as broken:
            conn.execute(f"insert into t values ({row})")
        found = broken.value.diag
        assert (found.table_name, found.constraint_name, found.column_name) == ("t", *names)


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("create table u (a int) partition by range (a)", "partition by"),
        ("create table u (a int) inherits (t)", "inherits"),
        ("create table u (like t)", "like"),
        ("create table u (a inet)", "inet"),
        ("create table u (a int unique deferrable)", "DEFERRABLE"),
        ("create table u (a int, unique nulls not distinct (a))", "NULLS NOT DISTINCT"),
        ("create table u (a int, foreign key (a, a) references t match full)", "MATCH FULL"),
        ("create temp table u (a int primary key, b serial)", "temporary"),
        ("create table u (a int generated by default as identity (cycle))", "CYCLE"),
        ('create table u (a text collate "de_DE")', "de_DE"),
        ("create table u (a int, exclude using gist (a with =))", "EXCLUDE"),
        ("create temp table u (a int) on commit drop", "on commit drop"),
        ("create index on t using gist (a)", "gist"),
        ("create index on t (a) include (a)", "INCLUDE"),
        ("create index on t using gin (a gin_trgm_ops)", "gin_trgm_ops"),
        ("create materialized view v as select 1", "MATERIALIZED"),
        ("create view v as select * from t with check option", "CHECK OPTION"),
        ("create function f() returns int as 'begin end' language plpgsql", "FUNCTION"),
        ("create trigger g after insert on t execute function f()", "TRIGGER"),
        ("create extension vector", "EXTENSION"),
        ("alter table t alter a set statistics 5", "set statistics"),
        ("alter table t enable row level security", "row level security"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(conn, sql, named):
    conn.execute("create table t (a int primary key)")
    with pytest.raises(errors.FeatureNotSupported, match=named):
        conn.execute(sql)


def test_what_the_wire_makes_works_embedded_and_merges(shared, branch_name, conn):
    conn.execute("""
        create table leads (id serial primary key, name text not null, score int check (score >= 0),
            seen timestamptz default now(), key uuid default gen_random_uuid());
        create view good as select name from leads where score > 5;
        insert into leads (name, score) values ('Ann', 1)""")
    with anabranch.open(shared.path) as db:
        base = db.branch(branch_name)
        fork = base.fork()
        with psycopg.connect(shared.postgres_url(fork.name), autocommit=True) as forked:
            forked.execute("""
                alter table leads rename score to points;
                alter table leads alter points set default 3, add hot boolean default false;
                alter table leads add score int unique;
                insert into leads (name) values ('Cy')""")
        base.execute("update leads set score = 9")
        base.execute("insert into leads (name, score) values ('Bo', 7)")
        with pytest.raises(anabranch.Error, match="CHECK"):
            base.execute("update leads set score = -1")
        assert [change.op for change in fork.diff()] == ["insert"]
        fork.merge()
        assert base.execute("select * from good order by 1").rows == [("Ann",), ("Bo",)]
    merged = conn.execute("select name, points, hot, seen <= now() from leads order by name")
    assert merged.fetchall() == [
        ("Ann", 9, False, True),
        ("Bo", 7, False, True),
        ("Cy", 3, False, True),
    ]
    assert conn.execute("select id from leads").description[0].type_display == "int4"


def test_a_view_is_never_left_stale_or_broken(shared, branch_name, conn):
    conn.execute("""
        create table t (a text); insert into t values ('x');
        create view v as select 1 as n; create view w as select * from v;
        create view outermost as select n + 1 as n from w;
        create or replace view v as select 2 as n, 0 as more;
        create view only_here as select a ~ 'x' as found from t""")
    with anabranch.open(shared.path) as db:
        assert db.branch(branch_name).execute("select * from outermost").rows == [(3,)]
    with pytest.raises(errors.InvalidObjectDefinition):
        conn.execute("create or replace view v as select n, 0 as more from outermost")
    conn.execute("alter table t rename to u")
    assert conn.execute("select * from only_here, outermost").fetchall() == [(True, 3)]


def test_a_table_made_embedded_keeps_its_triggers_and_its_own_clauses(shared, branch_name, conn):
    with anabranch.open(shared.path) as db:
        db.branch(branch_name).executescript("""
            create table t (id integer primary key, a);
            create table log (a unique on conflict ignore);
            create trigger logs after insert on t begin insert into log values (new.a); end;
            insert into t (a) values ('x');""")
    conn.execute("alter table t alter a set not null; insert into t (a) values ('y')")
    assert conn.execute("select * from t").fetchall() == [(1, "x"), (2, "y")]
    assert conn.execute("select count(*) from log").fetchone() == (2,)
    with pytest.raises(errors.FeatureNotSupported, match="log"):
        conn.execute("alter table log alter a set not null")
