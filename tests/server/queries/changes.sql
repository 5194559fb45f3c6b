-- Each line runs in a transaction that is rolled back.
insert into stock values ('c', 2, 1.005), ('d', default, default) returning *
insert into stock (price, sku, total) values ('2', 7, default) returning sku, total * 2 as twice
insert into stock (sku, count) values ('c', 2.5); select * from stock
insert into stock (sku, count, note) select name, id, null from teams order by id limit 2 returning *
insert into stock (sku, count) select 'x' || 1, '5' returning count
insert into stock (sku, count) select p0::varchar, p1::integer from (values ('y', 1, 1), ('x', 2, 0)) as imp_sen (p0, p1, sen_counter) order by sen_counter returning sku
insert into notes default values returning body, at = now()
insert into notes (id, body) overriding system value values (50, default) returning id, body
insert into notes (body) select name from teams; select count(*) from notes where at = now()
insert into stock values ('a', 1) on conflict do nothing
insert into stock as s values ('a', 1), ('z', 1) on conflict (sku) do update set count = s.count + excluded.count, price = excluded.price * 2 returning s.*
insert into stock (sku) select 'a' on conflict on constraint stock_pkey do update set note = 'dup' where stock.count > 5 returning *
insert into people (id, tags, info, shift, joined, code) values (9, array['a'], '{"b":1,"a":2}', '36 hours', date '2024-01-01', 'a ') returning *
with fresh as (select 'n' as sku) insert into stock (sku) select sku from fresh returning sku
update stock set count = count + 1, price = price / 3 returning *
update stock s set (count, note) = (7, 'x'), price = default where s.sku = 'a' returning s.total
update stock set (count, note) = (select id, name from teams where id = 1) returning *
update teams t set parent = (select count(*) from teams where parent = t.parent) + 5; select * from teams
update teams set parent = 9 where id = (select min(id) from teams where parent <> 9) or parent = 1 returning id
update people p set pay = t.budget from teams t where t.id = p.team and t.name = 'Web' returning p.id, pay
update people set age = v.age from (values (1, 40), (2, 41)) v (id, age) where v.id = people.id; select id, age from people
update people set info = jsonb_set(info, '{a}', to_jsonb(age)), tags = tags || 'x'::text, seen = seen + '1 day' where id = 1 returning info, tags, seen
with next as (select id from people order by id limit 1 for update) update people set active = false from next where people.id = next.id returning people.id
update stock set count = 1 where false
delete from people where age is null returning id, code
delete from people p using teams t where t.id = p.team and t.parent is null; select id from people
delete from only stock
delete from teams where id not in (select team from people where team is not null) returning name
