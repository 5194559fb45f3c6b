"""An enum's values: their input, their order, and their arrays."""

import enum

from psycopg.types.enum import EnumInfo, register_enum

from .twins import assert_alike

MOODS = """
create type mood as enum ('sad', 'ok', 'happy')
create table t (id int primary key, m mood default 'ok', past mood[], check (m >= 'sad'::mood))
insert into t values (1, 'happy', '{ok}'), (2, 'sad', '{happy,sad}'), (3, null, '{sad,NULL}')
"""


def test_enums_agree_with_postgres(shared, twin_url):
    script = """insert into t (id) values (4) returning m
insert into t values (5, 'glad')
insert into t values (5, 'ok', '{glad}')
select id from t where m = 'glad'
select id from t where m = 'ok'::text
select id, m <= 'ok', m between 'ok' and 'happy', m in ('ok', 'sad'), m < any(past)
 from t order by m
select distinct m from t order by m desc
select m, count(*) from t group by m order by 1
select id from t order by past
select min(m), max(m), max(past)::text, array_agg(distinct m)::text, json_agg(m order by m) from t
select greatest(m, 'ok'), least(m, 'ok'), m::text < 'ok', past[1], m || '!' from t order by id
select m from t union select 'ok' order by 1
select enum_range(null::mood)::text, enum_range('ok'::mood, null)::text, enum_first(null::mood)
select 'ok'::text::mood, pg_typeof(m)::text from t where id = 1
alter type mood add value 'numb' before 'sad'
alter type mood add value 'glad' before 'happy'
insert into t values (5, 'glad')
insert into t values (6, 'numb')
select id from t order by m
"""
    assert_alike(shared, twin_url, MOODS + script)


def test_a_parameter_can_name_an_enum(conn):
    conn.execute(MOODS.replace("\n", ";"))
    mood = enum.Enum("mood", "sad ok happy")
    register_enum(EnumInfo.fetch(conn, "mood"), conn, mood)
    for mark, binary in (("%t", False), ("%b", True)):
        select = f"select {mark} < 'happy', past from t where m = any({mark})"
        found = conn.execute(select, [mood.sad, [mood.sad]], binary=binary).fetchall()
        assert found == [(True, [mood.happy, mood.sad])]
