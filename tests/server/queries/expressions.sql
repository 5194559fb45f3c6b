-- Literals and names
select 1, 2147483648, -2147483648, 9223372036854775808, 1.50, 1e3, .5, 'a', true, null, -0.0
select E'a\nb', $$it's$$, 'it''s', U&'\0041', N'x'::text
select 1::int2, '2'::bigint, 1.5::int, 2.5::float8::int, '1.25'::numeric(3,1), 'abcdef'::varchar(3), 'a'::char(3), 1::bool, true::int, true::text
select cast('2024-01-02' as date), date '2024-01-02', timestamp '2024-01-02 03:04', time '03:04', interval '1 day', (interval '2' hour)::text, timestamptz '2024-01-02 03:04+05:30'
select timestamp with time zone '2024-01-02 03:04', '1.5'::double precision, 'x'::character varying, 'yes'::boolean, '1'::pg_catalog.int4, 'r'::"char"
select id::text, (name), people.age, public.people.pay, upper(name)::varchar, case when active then 1 end, case when active then 1 else id end, coalesce(age, 0), (select 1 as x), exists(select 1), array[1] from people
select 1 "Mixed", 2 as Lower, 3 as "select"
select pg_typeof(1)::text, pg_typeof(1.5 + 1)::text, pg_typeof(now())::text, pg_typeof(1::real + 1)::text
select '2024-01-02 03:04:05.678'::timestamp(1), '03:04:05.5'::time(0), 12.345::numeric(4,2), 1e-7::float8, 1e20::float8, 0.1::real, 'NaN'::float8, '-Infinity'::float8
select ('-281057.125'::real)::text, ('281057.375'::real)::text, ('1048576.25'::real)::text, ('562949953421312.25'::float8)::text, ('1125899906842624.25'::float8)::text
select seen::date, seen::time, joined::timestamp, born::timestamptz, pay::int, pay::float8, pay::text, score::numeric, ratio::numeric, token::text, info::text, raw::jsonb, tags::text, marks::text[], code::text, shift::text from people
select top, interval, trim, format.open from (select 1 as top, 2 as interval, 3 as trim, 4 as open) format order by interval desc
-- Arithmetic
select 7 / 2, -7 / 2, 7 % 3, -7 % 3, 7 / 2.0, 1 / 3.0, 2 ^ 10, -2 ^ 2, 2.5 ^ 2, 0.1 + 0.2, 0.1 + 0.2 = 0.3, 1.10 * 2.0, 5.5 % 2, 1 - -1, 100000 / 3.0
select age + 1, age + age, age * visits, pay + 1, pay * pay, pay / 3, score * 2, ratio * 2, ratio * ratio, ratio + score, -pay, +age, @ score from people
select 5 & 3, 5 | 3, 5 # 3, ~5, 1 << 4, 256 >> 2, 1 << 31, |/ 16
select abs(-3), abs(-1.50), ceil(1.2), ceiling(-1.2), floor(-1.2), round(2.5), round(2.5::float8), round(1234.567, 2), round(1234.5, -2), round(5), trunc(1.99), trunc(1.999, 2), sign(-2.5), mod(9, 4), div(9, 4)
select sqrt(16), power(2, 0.5::float8), exp(0), ln(1), log(1000), pi(), degrees(pi()), sin(0), atan2(1, 1), round(cbrt(27)), scale(1.500), trim_scale(1.500), round(sqrt(2.0), 6)
select greatest(1, 2.5, null), least('b', 'a'), greatest(null, null), nullif(1, 1), nullif(1.0, 2), nullif('a', ''), coalesce(null, 1, 2.5), num_nulls(1, null)
select greatest(pay, 950), least(born, '1995-01-01'), nullif(age, 28), nullif(pay, 900), nullif(name, 'Ann'), coalesce(name, 'none'), coalesce(pay, 0), coalesce(seen, born) from people
select random() < 1, gen_random_uuid() is not null, now() = current_timestamp, now()::date = current_date, localtimestamp <= clock_timestamp()
-- Logic and comparison
select null = null, null is null, 1 is distinct from null, 1 is not distinct from 1 and true, not null::bool, true and null, false and null, null::bool is unknown, true is not false
select id, age between 28 and 34, age not between 30 and 60, age in (28, null), age not in (28, 34), name in ('Ann', 'x'), pay in (900, 99.99), pay > 900, pay = 900.000, ratio = 1.1, ratio = '1.1', score > pay from people
select id, born < seen, seen > '2024-02-29', joined < seen, joined = '2023-12-31 22:00Z', shift > '1 day', shift = '30 days', code = 'ab  ', token = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', wakes < '12:00', marks < '{9}', photo = '\x0102' from people
select (1, 2) < (1, 3), (1, null) = (1, 2), (1, 'a') in ((1, 'a'), (2, 'b')), row(1, 2) = row(1, 2), (1, null) is not null, (null, null) is null
select id, case age when 28 then 'young' when 34 then 'mid' else 'other' end, case when pay > 1000 then pay when pay > 100 then 1 else 0.5 end, case pay when 900 then 1 end from people
select case when age = 28 then 0 else 100 / (age - 28) end from people
select case when shift > '1 hour' then '10' else '9' end < '9' from people
select 1 = any('{1,2}'), 3 = any(array[1, null]), 3 <> all('{1,2}'), 1 < all(array[2, 3]), 5 > any('{}'::int[]), 1 = any(null::int[]), 'ab' like any(array['x%', 'a%']), 'ab' like all(array['%b', 'a%'])
select id, 'red' = any(tags), 2 = any(marks), 9 <> all(marks), id >= all(marks), pay = any('{900,1}') from people
select 1 isnull, 1 notnull, 2 between asymmetric 1 and 3, 99999999999999999999 > 99999999999999999998, nullif(seen, joined), nullif(ratio, score) from people
-- Text
select 'a' || 'b', 'a' || 1, 1 || 'a', 'a' || null, 'x' || true, 'd' || date '2024-01-01', concat('a', null, 1, true, 1.50), concat_ws('-', 'a', null, 'b')
select name || ':' || pay, length(name), char_length(code), octet_length('é'), upper(name), lower(name), initcap('hello wORLD-x'), reverse(name), code || '|' from people
select substr('hello', 2), substr('hello', 0, 3), substr('hello', -5), substring('hello' from 2 for 3), substring('hello' for 2), substring('hello' from 'l+'), left('hello', 2), left('hello', -2), right('hello', 2), right('hello', -1), right('hello', 0)
select position('l' in 'hello'), strpos('hello', 'z'), trim('  a '), trim(both 'x' from 'xax'), trim(leading from ' a '), trim(trailing 'x' from 'xax'), ltrim('xxa', 'x'), btrim(' a '), overlay('hello' placing 'J' from 1)
select lpad('5', 3, '0'), rpad('abc', 2), rpad('a', 4, 'xy'), repeat('ab', 2), replace('aXa', 'a', ''), split_part('a,b,c', ',', 2), split_part('a,b', ',', -1), translate('abc', 'ab', 'x'), ascii('é'), ascii(''), chr(233), to_hex(255), starts_with('abc', 'ab')
select md5('a'), encode(sha256('a'), 'hex'), encode('ab', 'base64'), decode('YWI=', 'base64'), convert_from('\x61', 'UTF8'), '\x01'::bytea || '\x02', length('\x0102'::bytea), format('%s %I %L %% %1$s', 'a', 'B c', 'it''s'), quote_ident('a'), quote_literal(1), quote_nullable(null)
select id, name like 'A%', name like 'a%', name ilike 'a%', name not like '_o_', name like '%\_\%', name like '%!_%' escape '!', name not ilike '%N', name ~~ 'b%', name similar to '(A|b)%', name like '%' from people
select 'abc' ~ '^a.c$', 'ABC' ~* 'b', 'abc' !~ '\d', 'a b' ~ '\yb', 'abc' operator(pg_catalog.~) 'c$', regexp_replace('a1b22', '(\d+)', '<\1>', 'g'), regexp_replace('aa', 'a', '$0'), regexp_match('a1b2', '(\d)(x)?'), regexp_split_to_array('a, b,c', ',\s*'), regexp_split_to_array('abc', '')
select '٣' ~ '\d', '٣' ~ '^\D$', 'a-1' ~ '^[a\d-]+$', 'abc' ~ '^\w{1,255}$', 'a{' ~ 'a\{', 'a<b' ~ 'a\<b'
select regexp_matches('a1b2', '\d', 'g')
select 'B' < 'a', 'a' collate "C" < 'b', string_to_array('a,,b', ','), string_to_array('a,b', ',', 'b'), string_to_array('', ',')
-- Dates and times
select born + 1, born - 1, born - date '1990-01-01', born + interval '1 month', born - interval '1 year', born + wakes, seen + shift, joined - shift, seen - born, joined - seen, wakes + shift, shift + wakes, wakes - time '01:00', seen + '1 day' from people
select shift * 2, shift / 4, -shift, shift + '1 hour', 1.5 * shift, age(seen, born), age(born, seen) from people
select extract(year from born), extract(dow from born), extract(epoch from born), extract(second from seen), extract(epoch from joined), extract(week from seen), extract(quarter from seen), extract(epoch from shift), extract(hour from wakes), date_part('day', born), date_part('epoch', joined) from people
select date_trunc('month', seen), date_trunc('week', joined), date_trunc('hour', seen), date_trunc('year', born), date_trunc('quarter', seen), date(seen), date_bin('15 min', seen, '2000-01-01') from people
select joined at time zone 'UTC', joined at time zone 'America/New_York', seen at time zone 'Asia/Kolkata', timezone('utc', joined) from people
select to_char(seen, 'YYYY-MM-DD HH24:MI:SS.MS'), to_char(born, 'FMMonth FMDD, YYYY'), to_char(seen, 'Dy DY day HH12 AM "Q"Q IW'), to_char(joined, 'Mon YY') from people
select make_date(2024, 2, 29), make_time(1, 2, 3.5), make_timestamp(2024, 1, 2, 3, 4, 5), make_interval(days => 3, mins => 90), make_interval(1, 2), to_timestamp(86400.5), interval '1.5 years 3 weeks', interval 'P1DT2H'
select to_date('02.01.2024', 'DD.MM.YYYY'), to_date('2024-03', 'YYYY-MM'), to_date('5 Dec 2000', 'DD Mon YYYY'), to_timestamp('2024-01-02 03:04:05.25 PM', 'YYYY-MM-DD HH12:MI:SS.MS AM')
-- Arrays
select array[1, 2.5], array['a', null], array[]::int[], array['2024-01-01']::date[], '{1,2}'::int[] || 3, 0 || array[1], array[1] || '{2}', array_append(null::int[], 1), array[true, false], array['\x01'::bytea], array[1.5::float8, 2]
select id, marks[1], people.marks[2], marks[0], marks[2:3], marks[:1], (tags)[1], cardinality(marks), array_length(marks, 1), array_lower(tags, 1), array_to_string(tags, ','), array_to_string(marks, ',', '?'), array_position(marks, 2), array_remove(tags, 'red') from people
select id, tags @> '{red}', marks <@ array[1, 2, 3, 4], marks && '{2,10}', tags = '{}' from people
-- JSON
select id, info -> 'a', info ->> 'a', info -> 'b' -> 'c' -> 1, info #> '{b,c,-1}', info #>> '{b,c,2}', info -> 0, info ->> 'b', raw -> 'a', raw ->> 1, info['a'], jsonb_typeof(info), json_typeof(raw) from people
select id, info @> '{"a": 1}', info ? 'tags', info ?| array['b', 'z'], info ?& '{a,b}', info ?& '{a,NULL}', info @> '"a"', '{"a": 2}' <@ info, info = '{"b": null, "a": 10.0}', (info ->> 'a')::int + 1, (info -> 'a')::numeric from people
select id, info || '{"n": 1}', info - 'a', jsonb_strip_nulls(info) from people
select jsonb_set('{"a": {"b": 1}}', '{a,c}', '2'), jsonb_set('[1]', '{5}', '2'), '{"a": [1, 2]}'::jsonb #- '{a,0}', '[1, 2]'::jsonb - -1, jsonb_array_length('[1, 2]'), jsonb_extract_path_text('{"a": {"b": 1}}', 'a', 'b')
select json_build_object('id', id, 'pay', pay, 'ok', active, 'seen', seen, 1, tags), jsonb_build_object('name', name, 'info', info, 'at', joined), json_build_array(1, 'a', null), jsonb_build_array(), to_json(name), to_jsonb(born) from people
select jsonb_pretty(info), jsonb_pretty('{"bb": {}, "c": []}') from people
select row_to_json(t), to_jsonb(t.*) from teams t
select json_agg(name order by id), jsonb_agg(pay order by id), json_object_agg(id, active order by id), jsonb_object_agg(id, age) from people
select jsonb_agg(t order by id) from teams t
select * from jsonb_each('{"a": 1, "bb": [2]}'), json_each_text('{"z": "x", "y": null}') j
select e, e.value -> 'k', t from jsonb_array_elements('[{"k": 1}, 2]') e, jsonb_array_elements_text('["a", 1]') t
select json_object_keys(raw) from people where id = 1
-- Arrays of several dimensions
select '{{1,2},{3,NULL}}'::int[], '{ {"a b", c} , {"{", ""} }'::text[][], array[[1,2],[3,4.5]], array[array['a'], array['b']], array[[1,2]]::text[], array[marks, marks], array[[[1]],[[2]]] from people
select a[2][1], a[1], a[3][1], a[1:1], a[1:2][2:], a[2][1:1], a[2:1], a[1:1][1:1][1:1], array_length(a, 2), array_upper(a, 1), array_lower(a, 3), array_ndims(a), array_dims(a), cardinality(a) from (select array[[1,2,3],[4,5,6]] as a) x
select 4 = any(a), 4 > all(a), 4 = any(array[[4],[5]]), a @> array[6], to_json(a), to_jsonb(a), array_to_string(a, '-'), a || array[7,8,9], a || a, a = array[1,2,3,4,5,6], a::numeric(3,1)[] from (select array[[1,2,3],[4,5,6]] as a) x
select unnest(array[[1,2],[3,4]]), generate_subscripts(array[[1,2,3]], 2)
select array_agg(array[name::bytea, photo] order by id), array(select array[id, id] from teams order by id), array_ndims('{}'::int[]), array_dims('{}'::int[]) from people
select ('[1,2]'::jsonb)['1'], ('{"1": 2}'::jsonb)[1], ('{"a": [5, 6]}'::jsonb)['a'][-1], ('[1]'::jsonb)['x']
-- Numerics that a double cannot tell apart
select x, count(*), rank() over (order by x desc) from unnest('{1.0000000000000000001,1,1.00,-1.0000000000000000001,-1,-1.1,0,0.01,10,9.99999999999999999999}'::numeric[]) x group by 1 having x <> 1 order by x
select id, pay = x, pay <> x, pay < x, pay <= x, pay > x, pay >= x, x < pay, x >= pay, pay between x and 2000, pay between 0 and x, x between pay and pay, pay in (x, 1), x in (select pay from people), (pay, id) < (x, 3) from people, unnest('{900,900.0000000000000000001,899.9999999999999999999,99.99,99.990000000000000000001,1e400,-1e400,1e-400}'::numeric[]) x
select i, x, i < x, i <= x, i = x, i > x, i >= x from unnest('{9223372036854775807,9007199254740993,-9223372036854775808}'::int8[]) i, unnest('{9223372036854775807.5,9223372036854775809,9007199254740992.5,9007199254740993.5,-9223372036854775808.5}'::numeric[]) x
select x, count(*) over (order by x range 0.1 preceding), count(*) over (order by x desc range between 0.05 following and 1 following) from unnest('{0.1,0.2,0.3,0.4,0.7,0.8}'::numeric[]) x
-- The padding of a char
select to_json(code), concat(code, '|'), format('%s|', code), code || '|', code like 'ab', code like 'ab %', code ~ 'b$', length(code), octet_length(code), array[code], coalesce(code, 'y'), code = 'ab ', code in ('x', 'abcd'), code::varchar, 'a'::char(2) = 'a'::char(3) from people
select min(code), max(code), array_agg(code order by id), json_agg(code order by id), string_agg(code, '|' order by id), count(distinct code) from people
select c::text from (select 'a'::char(2) as c union select 'a'::char(3)) x
-- Prefix operators take a whole sum
select ~1 + 2, |/ 9 + 7, @ 1 - 3 - 4, 5 + ~1 + 2, 2 * ~1 + 2, - ~1 + 2, ~1 + ~2 + 3, (~1) + 2, ~1 + 2 & 6, ||/ 1 + 7 = 2, ~2 * 3
-- Roots, logarithms and powers of numerics
select x, sqrt(x), ln(x), log(x), log(2.0, x), log(1.001, x), exp(least(x, 300)), exp(-least(x, 300)), x ^ 0.5, x ^ -1.25, x ^ 7, (-x) ^ -3, x ^ 0 from unnest('{1,2.0,0.5,0.95,1.0001,100,12345.678,0.00001234,98765432109876543210}'::numeric[]) x
select 1.05 ^ 360, 1.0000001 ^ 100000, (-1.0001) ^ 30001, 0.0 ^ 2.5, 0.0 ^ 0, sqrt(0.0), exp(0.0), 2.5 ^ 20, |/ 2.0, round(1000 * 1.035 ^ (17 / 12.0), 2)
select stddev(pay), stddev_pop(pay), stddev(age), stddev_samp(visits) from people
-- Regular expressions
select 'aB' ~ '^[[:lower:]][^[:lower:][:space:]]$', '$' ~ '[[:punct:]]', '&' ~ '[a&&b]', '[' ~ '[[]', ']' ~ '[]a]', 'a{' ~ 'a{', '-' ~ '[+--]', '5' ~ '[\d_]'
select regexp_replace('abc', '.*', 'X', 'g'), regexp_replace('abc', 'b*', 'X', 'g'), regexp_replace('abcd', 'a|ab|abc', 'X'), regexp_match('abab', '(a?)(ab)?'), regexp_match('abc012xyz', '(.*?)(\d+)(.*)'), substring('XY1234Z', 'Y*?([0-9]{1,3})'), regexp_match('é fooé x', '\m(f|fo|fooé)'), regexp_split_to_array('a, b,c', ',|, '), regexp_replace('<a><b>', '<.*?>', '', 'g')
select regexp_matches('ab', 'a*', 'g')
select regexp_match('abcd', '(a|ab)(c|bcd)(d*)'), regexp_match('foobarx', '(foo|foobar)(.*)'), regexp_match('weeknights', '(week|wee)(night|knights)')
-- An operand guards those after it
select visits = 0 or 10 / visits > 1, visits <> 0 and active and 10 / visits > 1 from people
-- The catalog's own types
select indkey, indkey::text, 23 = any('{int,int8}'::regtype[]), 'of ' || indrelid::regclass from pg_index where indrelid = 'stock'::regclass
-- Formats of numbers
select x, f, to_char(x, f), to_char(x::float8, f) from unnest('{0,0.5,-0.5,-0.001,1,12,-12.345,485,1234.5,-1234567.891,100.10}'::numeric[]) x, unnest('{999,0999,9990.99,999.999,FM999.999,FM990.00,FM9.90,"9,999.99","FM9,999,990.00",9G999D99,S999,999S,FMS999.9,999.9S,MI999,999MI,FM999MI,999PR,FM999.99PR,L999,$999.00,FM$999.00,.99,FM.99,99.,FM99.,"990.0%",00000,9 9 9,"\"n=\"999",S0999.99,FM0.099,90.9}'::text[]) f
select to_char(5, '00'), to_char(5::int8, 'FM9.00'), to_char(1.5::real, '9.9999999'), to_char(5::int2, '9'), to_char(1, '')
-- Spellings of dates
select d::date, d::timestamp, d::timestamptz from unnest(array['Jan 8, 1999', 'January 8 1999', '8 January 1999', '1/8/1999', '01/02/03', '1/18/99', '1999-Jan-08', 'Jan-08-1999', '08-Jan-1999', '8-Jan-99', '1999.1.8', '1999-01-08 04:05 PM', '1999-01-08 12:05am', '1/8/1999 12:05:06.5 pm', 'Fri, 08 Jan 1999 04:05:06 -0800', 'Fri, 08 Jul 1999 04:05:06 GMT', 'Fri Jan 8 04:05:06 1999 PST', 'Sept 8 1999 at 4:05 CET', '1999-07-08 04:05 America/New_York']) d
select time '4:05 PM', 'now'::timestamptz = now(), 'today'::date = current_date, timestamp 'tomorrow' - 'yesterday', statement_timestamp() >= now()
select (information_schema._pg_expandarray(array[7, 8])).n, information_schema._pg_expandarray(array[7, 8])::text, (select sum(x * n) from information_schema._pg_expandarray(array[7, 8]))
select (k).x, (r.k).n from (select information_schema._pg_expandarray(array[7, 8]::int2[]) as k) r
