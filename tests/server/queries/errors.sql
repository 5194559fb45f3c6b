-- Each line fails, with the same SQLSTATE on both.
select 1 / 0
select 1.0 / 0
select 1::float8 / 0
select id % 0 from teams
select 2147483647 + id from teams
select 9223372036854775807 + 1
select 200::int2 * 200::int2
select -2147483648 / -1
select 1e308::float8 * 10
select 40000::smallint
select 1000::numeric(3,1)
select sqrt(-1)
select ln(0)
select 'x'::int
select name::int from teams
select '1.5'::int
select 'x'::uuid
select 'maybe'::bool
select '{'::jsonb
select '{1,x}'::int[]
select 'soon'::date
select '2023-02-30'::date
select 'x'::interval
select true::date
select id from teams where id = 'x'
select id from teams where name = 1
select 1 + 'a'::text
select true + 1
select 1 like 'a'
select raw = raw from people
select distinct raw from people
select nothing(1)
select upper(1)
select sum(name) from teams
select nope from teams
select t.nope from teams t
select teams.id from teams t
select "ID2" from teams
select id from teams, people
select 1 from teams, teams
select * from nope
select * from nope.teams
select * from teams a, (select a.id) b
select * from teams join people using (pay)
select 1 from teams where 1
select 1 from teams where count(*) > 1
select 1 from teams where rank() over () > 1
select name, count(*) from teams
select name from people group by team
select age + 2 from people group by age + 1
select * from people group by team
select team from people group by team order by age
select team from people group by team having age > 1
select sum(count(*)) from teams
select rank() from teams
select rank() over w from teams
select id from teams order by 3
select id from teams group by 0
select distinct name from teams order by id
select distinct on (name) id from teams order by id
select 1 limit -1
select 1 offset -1
select (select id from teams)
select (select 1, 2)
select 1 in (select 1, 2)
select 1 union select 1, 2
select 1 union select 'a'::text
select case when true then 1 else true end
select coalesce(1, 'a')
values (1), (1, 2)
select array[]
select 1 = any(1)
select id[1] from teams
select substr('a', 1, -1)
select 'a' ~ '('
select 'ab' like 'a\'
select date_trunc('eon', now())
select jsonb_array_length('{}')
select jsonb_set('{}', '{NULL}', '1')
select json_build_object('a')
select generate_series(1, 2, 0)
select repeat('x', 2000000000)
select $1
select from where
select 1 +
select *
insert into nope values (1)
insert into stock (nope) values (1)
insert into stock (sku, sku) values ('x', 'y')
insert into stock (sku) values ('x', 1)
insert into stock (sku, count) values ('x')
insert into stock (sku) values ('a')
insert into stock (sku) values (null)
insert into stock (sku, count) values ('x', -1)
insert into stock (sku, count) values ('x', 'many')
insert into stock (sku, count) values ('x', true)
insert into stock (sku, count) values ('x', 3000000000)
insert into stock (sku, price) values ('x', 10000)
insert into stock (sku, note) values ('x', 'too long')
insert into stock (sku, total) values ('x', 1)
insert into stock (sku) values ('a') on conflict (note) do nothing
insert into stock (sku) values ('a') on conflict (sku) do update set count = count + 1
insert into notes (id) values (1)
insert into notes (id) overriding system value values (null)
update stock set nope = 1
update stock set count = 1, count = 2
update stock set count = sku
update stock set count = max(count)
update stock set total = 1
update people set age = age * 1000
delete from stock where nope
select '{{1},{2,3}}'::int[]
select '{{1},2}'::int[]
select '{1,{2}}'::int[]
select '{{{{{{{1}}}}}}}'::int[]
select array[[1],[2,3]]
select array[[1,2]] || array[[3]]
select array_agg(marks) from people where id < 3
select array_agg(marks) from people where id = 3
select array_remove(array[[1]], 1)
select ln(0.0)
select log(1.0, 2)
select sqrt(-1.0)
select (-8.0) ^ 0.5
select 0.0 ^ -1
select exp(1e6)
select 'a' ~ '[[:nope:]]'
select 'a' ~ '[a'
select to_char(1, '9.9.9')
select '18/1/1999'::date
select 'Jan Feb 1999'::date
select '1999-01-08 13:05 PM'::timestamp
