create table teams (id int primary key, name text not null unique, parent int, budget numeric(10,2));
create table people (
  id int primary key, team int, name varchar(20), age smallint, visits bigint, pay numeric(8,2),
  score float8, ratio real, active boolean, born date, seen timestamp, joined timestamptz,
  wakes time, shift interval, code char(4), token uuid, photo bytea, info jsonb, raw json, tags text[],
  marks int[]
);
create table stock (
  sku text primary key, count int not null default 0 check (count >= 0), price numeric(6,2) default 1.5,
  note varchar(5), total numeric(10,2) generated always as (count * price) stored
);
create table notes (id int generated always as identity primary key, body text default 'none', at timestamptz default now());
create view payroll as select team, sum(pay) as total, count(*) as heads from people group by team;
create view cohorts (month, names) as select date_trunc('month', seen), array_agg(name order by id) from people group by 1;
insert into teams values (1, 'core', null, 1000.50), (2, 'Web', 1, 200), (3, 'data', 1, null), (4, 'empty', 3, 0.05);
insert into people values
  (1, 1, 'Ann', 34, 9000000000, 1200.50, 1.5, 0.25, true, '1990-01-31', '2024-02-29 10:30:00', '2024-01-01 00:00:00+02',
   '06:30', '8 hours', 'ab', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x0102', '{"a": 1, "b": {"c": [1, 2.50, "x"]}}',
   '{"z": 1,  "a": [true, null]}', '{red,"dark blue"}', '{3,1,2}'),
  (2, 1, 'bob', 28, 3, 900, -2.25, 1.1, false, '1996-02-29', '2024-03-01 23:59:59.25', '2023-12-31 23:00:00+00',
   '23:59:59.5', '1 day 2 hours', 'abcd', 'b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x', '{"a": 2, "tags": ["x", "y"]}',
   '[1, 2]', '{}', '{10}'),
  (3, 2, 'Cy_%', null, 0, 99.99, 0, null, null, null, null, null, null, null, null, null, null, null, null, null, null),
  (4, null, null, 51, null, null, null, -3, true, '1973-07-04', '2023-12-31 00:00:00', '2024-06-15 12:00:00.123456+00',
   '00:00', '1 mon', 'x', null, '\xff00', '[1, "a", null]', '"text"', '{red,NULL}', '{9,NULL}'),
  (5, 2, 'Ann', 28, -7, 900.00, 1e10, 2, true, '2000-12-31', '2024-02-01 00:00:00', '2024-03-10 07:30:00+00',
   '12:00', '-90 minutes', 'ab', null, null, '{"a": 10, "b": null}', '{}', '{green}', '{}');
insert into stock (sku, count, price) values ('a', 3, 0.10), ('b', 0, 20);
