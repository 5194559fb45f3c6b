"""Schemas, sequences, enums and comments."""

import psycopg
import pytest
from psycopg import errors

import anabranch

from .twins import assert_alike

SCRIPTS = {
    "schemas": """
create schema if not exists public
create schema a; create schema b authorization current_user
create schema a
create schema pg_mine
create table nowhere.t (n int)
create table t (n int); create table a.t (n int primary key)
create table b.t (n int references a.t)
insert into t values (1); insert into a.t values (2); insert into b.t values (2)
insert into b.t values (3)
create index i on a.t (n); create index i on b.t (n)
create index if not exists i on b.t (n)
create table if not exists b.t (n int)
select * from t, a.t as u
set search_path to a, public
select t.n, current_schema(), current_schemas(true) from t
create view v as select n from t
create table u (id serial primary key, n int check (n > 0))
insert into u (n) values (1) on conflict (id) do update set n = u.n + 1 returning u.id
create table copied as select * from u
reset search_path
select * from a.v, a.copied
select * from v
begin; set local search_path = b; select * from t
select 'a.t'::regclass::text, 't'::regclass::text, 'public.t'::regclass::text
rollback
select * from t
select set_config('search_path', '', false)
select * from t
create table t2 (n int)
select * from public.t
set search_path = default
select schemaname, tablename, indexname from pg_indexes where schemaname in ('a', 'b') order by 1, 3
select pg_get_constraintdef(oid) from pg_constraint where conrelid = 'b.t'::regclass
select table_schema, table_name from information_schema.tables where length(table_schema) < 7
 order by 1, 2
alter table a.u rename to w; alter index b.i rename to j; alter schema a owner to current_user
insert into a.w (n) values (2) returning id
truncate a.w; drop index b.j
drop schema a
drop schema a cascade
insert into b.t values (3)
drop schema a
drop schema if exists a, b cascade
select nspname from pg_namespace where nspname !~ '^pg_' order by 1
drop schema public cascade
create table t (n int)
create schema public; create table t (n int)
""",
    "sequences": """
create sequence s; create sequence down increment -2 maxvalue 9 minvalue 4
create sequence s
create sequence if not exists s
create sequence bad minvalue 5 start 1
create sequence bad increment 0
create sequence bad as text
create sequence bad cache 1 cache 2
select currval('s')
select lastval()
select last_value, is_called from s
select nextval('s'), currval('s'), nextval('s'), lastval()
select nextval('down') from generate_series(1, 3)
select nextval('down')
begin; select nextval('s'); rollback
select nextval('s') from generate_series(1, 9)
select last_value, is_called from s
select setval('s', 100)
select currval('s'), nextval('s')
select setval('s', 5, false)
select nextval('s')
select setval('s', 0)
begin; declare c cursor for select setval('s', 7); fetch c; commit
select nextval('s')
alter sequence s increment by 10
select nextval('s'), nextval('s')
alter sequence s increment by -1
select nextval('s')
alter sequence s restart with 3 increment 1 as smallint
select nextval('s')
alter sequence down restart
select nextval('down')
begin read only; select nextval('s')
rollback
create table t (name text primary key, n serial, m int default nextval('s'),
 code text default 'INV-' || lpad(nextval('down')::text, 4, '0'))
insert into t (name) values ('a'), ('b') returning *
select nextval('t')
select column_name, column_default from information_schema.columns
 where column_name in ('n', 'm') and table_name = 't' order by 1
alter sequence s rename to r; alter table t drop code; alter table t rename n to k
alter table t rename to u
insert into u (name) values ('c') returning *, pg_get_serial_sequence('u', 'k')
alter table u add later bigserial
select later from u order by 1
select sequencename, data_type::text, start_value, min_value, max_value, increment_by, last_value
 from pg_sequences order by 1
drop sequence r
drop sequence r cascade
truncate u restart identity
insert into u (name) values ('d') returning *
alter sequence down owned by u.name; alter table u drop later
select sequence_name from information_schema.sequences order by 1
drop table u
select count(*) from pg_class where relkind = 'S'
create sequence big start 2147483647; create table narrow (n int default nextval('big'))
insert into narrow default values returning n
""",
    "identities": """
create table k (id serial primary key, n int); insert into k (n) values (1), (2)
select currval('k_id_seq'), lastval(), nextval('k_id_seq')
insert into k (n) values (3) returning id
insert into k select nextval('k_id_seq'), n from generate_series(1, 3) n returning id
insert into k values (nextval(pg_get_serial_sequence('k', 'id')), 4) returning id
select setval('k_id_seq', 50)
insert into k (n) values (5) returning id
delete from k; select setval('k_id_seq', 1, false)
insert into k (n) values (6) returning id
alter sequence k_id_seq restart with 20
insert into k (n) values (7) returning id
alter sequence k_id_seq increment 5
insert into k (n) values (8), (9) returning id
alter table k drop constraint k_pkey
insert into k (n) values (10) returning id
create table g (id int generated always as identity (increment 10 start 100) primary key,
 other smallint generated by default as identity (maxvalue 3))
insert into g default values; insert into g default values returning *
insert into g (id) values (1)
insert into g (other) values (null)
alter table g alter id set increment by 1 set generated by default restart with 7
insert into g default values returning *
insert into g default values
drop sequence g_id_seq
alter table g alter other drop identity, alter other drop not null, alter id type bigint
alter table g alter other drop identity
insert into g (id) values (1) returning *
select is_identity, identity_generation, identity_start, identity_increment, identity_maximum
 from information_schema.columns where table_name = 'g' order by column_name
select objid::regclass::text, refobjsubid, deptype from pg_depend
 where refobjid in ('g'::regclass, 'k'::regclass) and objid in (select seqrelid from pg_sequence)
 order by 1
create table late (id int, name text)
alter table late alter id add generated always as identity
alter table late alter id set not null,
 alter id add generated always as identity (sequence name numbers)
alter table late add primary key (name); insert into late (name) values ('a') returning id
select currval('numbers')
alter table late alter id set generated by default; update late set id = default returning id
create table free (id serial primary key); insert into free default values
alter table free alter id drop default
select nextval('free_id_seq')
""",
    "enums": """
create type mood as enum ('sad', 'it''s ok', 'glad'); create schema s
create type s."Point" as enum ('x'); create type blank as enum ()
create type mood as enum ('a')
create table t (m mood default 'glad' check (m > 'sad' or n = 0), n int,
 many mood[] default '{glad}', p s."Point", o blank)
create index on t (n) where m = 'glad'
insert into t (m, n) values ('sad', 0), ('it''s ok', 1), (default, 2)
insert into t (m) values ('angry')
insert into t (many) values ('{angry}')
select m::text, many::text from t where m <= 'it''s ok' order by t.m desc
create view v as select m, m < 'glad' as low from t
alter type mood add value 'meh' before 'it''s ok'
alter type mood add value 'meh'
alter type mood add value if not exists 'meh'
alter type mood add value 'x' after 'nothing'
alter type mood add value 'awful' before 'sad'
insert into t (m, n) values ('meh', 3)
insert into t (m, n) values ('awful', 3)
select m::text, low from v order by v.m
drop view v; create view v as select m from t
alter type mood rename value 'glad' to 'happy'
insert into t (n) values (4)
select m::text, many::text from t order by n
alter type mood rename to feeling
select max(m)::text, pg_typeof(max(m))::text from v
select enumlabel from pg_enum where enumtypid = 'feeling'::regtype order by enumsortorder
select format_type(atttypid, atttypmod) from pg_attribute
 where attrelid = 't'::regclass and attnum > 0 order by attnum
select data_type, udt_schema, udt_name, column_default from information_schema.columns
 where table_name = 't' order by ordinal_position
create type size as enum ('s', 'm'); create table u (z text); insert into u values ('m')
alter table u alter z type size using z::size
alter type size rename to old; create type size as enum ('m', 'l')
alter table u alter z type size using z::text::size; drop type old
select z::text from u where z < 'l'
drop type feeling
drop type feeling cascade
select * from t order by n
select * from v
drop type if exists feeling
drop schema s cascade
select * from t order by n
""",
    "comments": """
create table t (a int constraint positive check (a > 0), b int); create index i on t (a)
create view v as select 1; create sequence s; create type e as enum ('a'); create schema n
comment on table t is 'It''s */ a table'; comment on column t.b is $$a column$$
comment on constraint positive on t is E'a\\ncheck'; comment on index i is 'an index'
comment on view v is 'a view'; comment on sequence s is 'numbers'; comment on type e is 'labels'
comment on schema n is 'names'; comment on column public.t.a is 'gone'
comment on column t.a is null
comment on table v is 'x'
comment on column t.z is 'x'
comment on table nowhere is 'x'
alter table t rename to u; alter table u rename b to c; alter index i rename to j
alter table u rename constraint positive to p; alter table u alter c type bigint
select objsubid, description from pg_description where objoid >= 16384 order by 2
select obj_description('u'::regclass, 'pg_class'), col_description('u'::regclass, 2),
 obj_description('e'::regtype, 'pg_type'), obj_description('s'::regclass)
begin; comment on table u is 'undone'; rollback
alter table u drop c; alter table u add c int; drop index j; drop view v; drop schema n
select description from pg_description where objoid >= 16384 order by 1
drop table u; create table u (a int)
select obj_description('u'::regclass)
""",
    "deferring": """
create table p (id int primary key)
create table c (a int constraint one references p initially deferred,
 b int constraint two references p initially deferred, d int constraint three references p)
begin; insert into c values (1, null); set constraints two immediate
set constraints one immediate
rollback
begin; set constraints all immediate
insert into c values (1, null)
rollback
begin; set constraints all immediate; set constraints one deferred; insert into c values (1, null)
insert into p values (1); set constraints all immediate; commit
begin; insert into c values (2, 2); insert into p values (2); commit
begin; set constraints three deferred
rollback
begin; set constraints nothing immediate
rollback
create table d (a int references p deferrable, b int references p deferrable initially immediate,
 c int references p not deferrable, e int references p initially deferred)
alter table d alter a set not null
select pg_get_constraintdef(oid), condeferrable, condeferred from pg_constraint
 where conrelid = 'd'::regclass order by conname
select is_deferrable, initially_deferred from information_schema.table_constraints
 where table_name = 'd' and constraint_type = 'FOREIGN KEY' order by constraint_name
begin; set constraints d_a_fkey immediate; insert into d (a) values (9)
rollback
""",
    "harmless": """
create table t (a int, b text default 'two '''' quotes \\''', c jsonb unique, d int[])
insert into t (a, c) values (1, '1') returning b
insert into t (a, c) values (2, '1.0')
insert into t (a, c) values (2, '1.0') on conflict (c) do nothing
create index concurrently if not exists one on t (b text_pattern_ops, a desc nulls last)
create index two on only t using hash (a); create index three on t using gin (c jsonb_path_ops)
create unique index four on t (c)
alter table t add constraint positive check (a > 0) not valid, owner to current_user
alter table t validate constraint positive
alter table t validate constraint nothing
alter table t alter a set not null
select indexdef from pg_indexes where tablename = 't' order by indexname
select a from t where c @> '1' and a = 1
drop index concurrently two
set time zone 'UTC'; set time zone interval '+00:00' hour to minute; set xmloption = content
create table e (a interval, b timestamp(3) with time zone, c double precision,
 "d e" character varying(3)[])
select format_type(atttypid, atttypmod) from pg_attribute
 where attrelid = 'e'::regclass and attnum > 0 order by attnum
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_does_what_it_does_in_postgresql(server, twin_url, name):
    # A server of its own, since all sequences of one name draw from one counter.
    assert_alike(server, twin_url, SCRIPTS[name])


def connect(server, database):
    return psycopg.connect(server.postgres_url(database), autocommit=True)


def column(conn, sql):
    return [row[0] for row in conn.execute(sql)]


def test_values_never_collide_between_branches_and_dialects(server):
    with connect(server, "main") as main:
        main.execute("create table t (name text primary key, n serial unique)")
        main.execute("insert into t values ('a')")
        main.execute("create database trial template main")
        with connect(server, "trial") as trial:
            for turn in range(20):
                main.execute("insert into t values (%s)", [f"main {turn}"])
                trial.execute("insert into t values (%s)", [f"trial {turn}"])
            # Main has the sequence too, so going back gives no value again.
            trial.execute("alter sequence t_n_seq restart")
            trial.execute("insert into t values ('restarted')")
            for conn in main, trial:
                conn.execute("create sequence twice")
            assert [column(it, "select nextval('twice')") for it in (main, trial)] == [[1], [2]]
            trial.execute("set anabranch.watch = off; select setval('t_n_seq', 2147483646)")
            assert column(trial, "select nextval('t_n_seq')") == [2147483647]
            with pytest.raises(errors.SequenceGeneratorLimitExceeded, match="t_n_seq"):
                trial.execute("select nextval('t_n_seq')")
            trial.execute("select setval('t_n_seq', 1000)")
        with anabranch.open(server.path) as db:
            db.main.execute("insert into t (name) values ('embedded')")
        assert column(main, "select nextval('t_n_seq') < 200") == [True]
        main.execute("select anabranch_merge('trial')")
        assert column(main, "select count(distinct n) from t") == [43]
        assert column(main, "select nextval('t_n_seq')") == [1001]


def test_a_merge_numbers_the_rows_that_lack_a_new_serial_column(shared, branch_name, conn):
    conn.execute("create table grown (name text primary key); insert into grown values ('old')")
    conn.execute(f'create database "{branch_name}_fork" template "{branch_name}"')
    with connect(shared, f"{branch_name}_fork") as fork:
        fork.execute("alter table grown add n serial unique; insert into grown values ('forked')")
    conn.execute("insert into grown values ('meanwhile')")
    conn.execute(f"select anabranch_merge('{branch_name}_fork')")
    conn.execute("insert into grown values ('later')")
    assert column(conn, "select name from grown order by n limit 2") == ["old", "forked"]
    assert column(conn, "select count(distinct n) from grown") == [4]


def test_a_role_that_cannot_write_cannot_use_a_sequence_up(server):
    with anabranch.open(server.path) as db:
        db.main.execute("create role reader")
        db.main.execute("grant read on all tables to reader")
        token = db.create_token("reader")
    with connect(server, "main") as main:
        main.execute("create sequence s")
        url = server.postgres_url("main")
        with psycopg.connect(url, user="reader", password=token, autocommit=True) as reader:
            for sql in "select nextval('s')", "select setval('s', 9)":
                with pytest.raises(errors.InsufficientPrivilege):
                    reader.execute(sql)
        assert column(main, "select nextval('s')") == [1]


def test_what_exists_already_is_skipped_without_waiting_for_writers(shared, branch_name, conn):
    setup = """create schema if not exists public; create table if not exists t (a int);
        create index concurrently if not exists i on t (a)"""
    conn.execute(setup)
    with connect(shared, branch_name) as writer:
        writer.execute("begin; insert into t values (1)")
        conn.execute("set lock_timeout = 1")
        conn.execute(setup)
        with pytest.raises(errors.LockNotAvailable):
            conn.execute("create index if not exists other on t (a)")


def test_a_replay_gives_a_statement_the_values_that_it_drew(shared, branch_name, conn):
    conn.execute("""
        create sequence replayed; create table stock (n int); insert into stock values (5);
        create table log (id int default nextval('replayed'), n int)""")
    conn.execute(f'create database "{branch_name}_fork" template "{branch_name}"')
    with connect(shared, f"{branch_name}_fork") as fork:
        fork.execute("insert into log (n) select 1 from stock")
        fork.execute("insert into log values (nextval('replayed'), 2)")
        fork.execute("update stock set n = n - 1")
        drawn = column(fork, "select id from log order by n")
    conn.execute("update stock set n = n - 1")
    conn.execute(f"select anabranch_merge('{branch_name}_fork', null, 'replay')")
    assert column(conn, "select id from log order by n") == drawn
    assert column(conn, "select n from stock") == [3]


def test_schemas_enums_and_comments_merge_and_hold_in_sqlites_dialect(shared, branch_name, conn):
    with anabranch.open(shared.path) as db:
        base = db.branch(branch_name)
        fork = base.fork()
        with connect(shared, fork.name) as forked:
            forked.execute("""
                create schema shop; create type shop.size as enum ('small', 'large');
                create table shop.items (name text primary key, size shop.size);
                comment on table shop.items is 'For sale';
                insert into shop.items values ('hat', 'large')""")
        conn.execute("create schema other; comment on schema other is 'Beside'")
        fork.merge()
        base.execute("""insert into "shop.items" values ('pin', 'small')""")
        with pytest.raises(anabranch.Error, match="CHECK"):
            base.execute("""insert into "shop.items" values ('tent', 'huge')""")
    assert column(conn, "select name from shop.items order by size") == ["pin", "hat"]
    assert column(conn, "select description from pg_description order by 1") == [
        "Beside",
        "For sale",
    ]
    assert column(conn, "select relname from pg_class where relkind = 'v'") == []


def test_a_database_without_a_template_is_empty_and_postgres_is_read_only(server):
    with anabranch.open(server.path) as db:
        db.main.execute("create virtual table notes using fts5(text)")
    with connect(server, "main") as main:
        main.execute("create schema s; create table s.p (id serial primary key)")
        main.execute("create table c (p int references s.p); insert into s.p default values")
        main.execute("insert into c values (1)")
    with connect(server, "postgres") as admin:
        admin.execute("create database one")
        admin.execute("create database two encoding 'UTF8' template template0")
        with pytest.raises(errors.InsufficientPrivilege):
            admin.execute("select nextval('s.p_id_seq')")
        for write in "delete from c", "create table t (a int)":
            with pytest.raises(errors.ReadOnlySqlTransaction):
                admin.execute(write)
        with pytest.raises(errors.FeatureNotSupported, match="LATIN1"):
            admin.execute("create database three encoding 'LATIN1'")
        with connect(server, "two") as empty:
            assert column(empty, "select relname from pg_class") == []
            empty.execute("create schema s; create table s.p (id serial primary key)")
            assert column(empty, "insert into s.p default values returning id") == [1]
        admin.execute("drop database two")
        assert column(admin, "select datname from pg_database order by 1") == ["main", "one"]
    with anabranch.open(server.path) as db:
        with pytest.raises(anabranch.InvalidInput, match="without a template"):
            db.branch("one").merge()
        assert db.main.execute("select count(*) from c").rows == [(1,)]
        fork = db.branch("one").fork()
        fork.execute("create table t (a)")
        fork.merge()


@pytest.mark.parametrize(
    ("sql", "code", "named"),
    [
        ("create schema agent", "42939", "agent"),
        ('create schema "a.b"', "0A000", "a.b"),
        ('create table "x.y" (a int); create schema x', "0A000", "x.y"),
        ('create table "s.u" (a int)', "0A000", "s.u"),
        ('create table "anabranch:enum:e" (a int)', "42939", "anabranch:"),
        ("create sequence q cycle", "0A000", "CYCLE"),
        ("create sequence q; select setval('q', 5), nextval('q')", "0A000", "setval"),
        (
            "create table u (a int primary key constraint k references u deferrable);"
            "set constraints k deferred",
            "0A000",
            "INITIALLY IMMEDIATE",
        ),
        ("create type pair as (a int, b int)", "0A000", "CREATE TYPE"),
        ("alter schema s rename to z", "0A000", "rename to z"),
        ("alter table t set schema s", "0A000", "set schema s"),
        ("comment on function f is 'x'", "0A000", "FUNCTION"),
        ("alter table t add check (a > 1) not valid", "23514", "NOT VALID"),
        (
            "set search_path = s, public; create view v as select * from t; create table t (a int)",
            "0A000",
            "hide public.t",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(conn, sql, code, named):
    conn.execute("create schema s; create table t (a int); insert into t values (1)")
    with pytest.raises(psycopg.Error, match=named) as refused:
        conn.execute(sql)
    assert refused.value.sqlstate == code
