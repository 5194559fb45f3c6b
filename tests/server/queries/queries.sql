-- Tables and joins
select * from people
table teams
select from teams
select t.*, p.name from teams t join people p on p.team = t.id
select t.name, p.name from teams t left join people p on p.team = t.id and p.active order by p.id, t.id
select t.name, p.name from teams t right join people p on p.team = t.id order by t.id desc, p.id
select t.id, p.id from teams t full join people p on p.team = t.id order by 1, 2
select * from teams join (select id, age from people) p using (id)
select id, teams.id, p.id from teams full join (select id + 2 as id from people) p using (id) order by 1
select * from teams natural join (select 1 as id, 'core' as name) x
select a.id, b.id, c.id from teams a, teams b right join people c on c.team = b.id
select a.id, b.id, c.id from teams a left join (teams b join people c on c.team = b.id) on b.parent = a.id
select * from teams a (x, y) cross join (values (1, 'a'), (2.5, null)) v (n)
select * from payroll order by total
select * from cohorts c join payroll on heads = cardinality(c.names)
-- Order and limits
select age from people order by age
select age from people order by age desc
select age from people order by age nulls first
select id, -id as age from people order by age limit 2
select id from people order by pay * 2 desc nulls last, name, 1 offset 1 limit 3
select id from people order by id offset 3
select id from people order by id limit all offset null
select id from people order by id offset 1 row fetch first 2 rows only
select id from people order by id desc fetch first row only
select id from people order by id limit (select count(*) from teams) - 2
select shift from people order by 1
select marks from people order by 1
select info from people order by 1
select pay / 7 as x from people order by x
select 5 as x, id from people order by x, id desc
select id from people where id = 1 for update
select id from people order by id limit 1 for no key update of people
select * from (select id from people order by id desc limit 3) x order by id limit 2
-- Groups
select count(*), count(age), count(distinct age), sum(age), sum(visits), sum(pay), sum(score), avg(age), avg(pay), avg(score), min(name), max(pay), min(born), max(joined), min(shift), sum(shift), avg(shift), max(marks), bool_and(active), bool_or(active) from people
select count(*), sum(age), avg(pay), max(name), array_agg(id), string_agg(name, ','), json_agg(id), stddev(age) from people where false
select team, count(*), sum(pay) filter (where active), array_agg(name order by id desc), string_agg(name, ', ' order by name desc) from people group by team order by team
select array_agg(distinct age), string_agg(distinct name, '|'), sum(distinct pay), count(distinct pay * 1.0), array_agg(age order by age desc), array_agg(pay order by pay) from people
select variance(age), var_pop(pay), round(stddev(age), 6), round(stddev_pop(ratio)::numeric, 4) from people
select percentile_cont(0.5) within group (order by age), percentile_disc(0.5) within group (order by pay desc), mode() within group (order by name) from people
select age / 10 as decade, count(*) from people group by 1 order by 1
select age / 10 as decade, count(*) from people group by decade having count(*) > 1
select (age / 10) * 10, max(id) from people group by age / 10 order by count(*) desc, max(id)
select t.name, t.budget, count(p.id) from teams t left join people p on p.team = t.id group by t.id order by t.id
select pay, count(*) from people group by pay
select 'x', count(*) from people group by 1
select team, active from people group by (team, active)
select 1 from people having count(*) > 1
select 1 from people order by count(*)
select team, (select name from teams where id = team) from people group by team
select team from people group by team having count(*) >= all (select count(*) from people group by team)
select team from people group by team having 28 = any (array_agg(age))
select team from people group by team having count(*) = any ('{2}')
select distinct age from people order by age desc
select distinct pay * 1, name from people
select distinct x from (values (1.0), (1.00), (2)) v (x) where x > 1
select count(*) from (select distinct x from (values (1.0), (1.00), (1)) v (x)) d
select distinct on (team) team, name, pay from people order by team, pay desc, id
select distinct on (age / 10) id from people order by age / 10 desc, id limit 3
-- Windows
select id, row_number() over (order by age, id), rank() over (order by age), dense_rank() over (order by age desc), ntile(2) over (order by id), percent_rank() over (order by pay), cume_dist() over (order by pay) from people
select id, sum(pay) over (partition by team), sum(age) over (order by id), avg(pay) over (order by id rows between 1 preceding and 1 following), count(*) over (), max(pay) over (order by id rows 1 preceding), array_agg(id) over (order by id rows 1 preceding) from people
select id, lag(pay) over w, lead(name, 2, 'end') over w, first_value(born) over w, last_value(id) over (w rows between unbounded preceding and unbounded following), nth_value(age, 2) over w from people window w as (order by id)
select id, count(*) over (order by age range between 6 preceding and current row), count(*) filter (where active) over (order by age groups 1 preceding) from people
select team, sum(pay), rank() over (order by sum(pay) desc), sum(count(*)) over () from people group by team
select id from people order by row_number() over (order by id desc)
-- Subqueries
select name, (select max(pay) from people where team = t.id), (select name from people where id = t.id + 2) from teams t
select id from teams t where exists (select from people where team = t.id) and not exists (select 1 from teams where parent = t.id)
select id, id in (select team from people), id not in (select team from people), id = any (select team from people), id > all (select team from people where team is not null), budget in (select pay - 700 from people) from teams
select id from people where (team, age) in (select team, max(age) from people group by team)
select array(select name from teams order by id desc), array(select 1 where false)
select t.name, p.* from teams t left join lateral (select name, pay, score, photo from people where team = t.id order by pay desc limit 1) p on true
select id, x.twice from teams, lateral (select id * 2 as twice) x
select r = r from (select random() as r from teams) x
-- Set operations and WITH
select id from teams union select age from people order by 1
select id, name from teams union all select pay, null from people
select 1 union select 1.5 union select 2 except select 2.0 order by 1 desc
select team from people intersect select id from teams
select team from people except all select id from teams
select team from people intersect all select 1 from teams
select 1 union select 2 intersect select 3
(select id from teams order by id limit 1) union all (select id from people order by id desc limit 1) order by id
select null union all select 1
select 'a' union select 'b' order by 1 limit 1
select born from people union select '2020-01-01'
values (1, 'a'), (2, null) order by 1 desc
with rich as (select * from people where pay >= 900), n (total) as materialized (select count(*) from rich) select name, total from rich, n
with teams as (select id + 10 as id from teams) select * from teams, (with teams as (select 0 as z) select * from teams) x
with recursive n (i) as (select 1 union all select i + 1 from n where i < 5) select sum(i) from n
with recursive tree as (select id, name as path, array[id] as ids from teams where parent is null union all select t.id, path || '/' || t.name, ids || t.id from teams t join tree on t.parent = tree.id) select * from tree order by ids
with recursive n (i) as (values (1) union select (i + 1) % 3 from n), plain as (select 1 union select 2) select * from n, plain
-- Functions that give rows
select * from generate_series(1, 10, 4)
select g, g.g from generate_series(3, 1, -1) g
select * from generate_series(0.5, 2, 0.75) with ordinality as g (x, n)
select d::date from generate_series(date '2024-01-31', '2024-04-01', '1 month') d
select generate_series(1, 3) * 2 as x order by x desc
select id, unnest(tags) from people
select id, unnest(marks), generate_subscripts(marks, 1), unnest(tags) from people
select id, m, n from people, unnest(marks) with ordinality u (m, n)
select id, tag from people left join unnest(tags) tag on true
select * from unnest(array[1, 2], array['a'], array[1.5::float8, 2]) u (n, s, f)
select * from upper('a'), regexp_split_to_table('a b', ' ') w
select * from generate_series(1, null)
