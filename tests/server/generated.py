"""Random queries over the tables of `queries/schema.sql`, each of which has one right answer."""

import random

LEAVES = {
    "int": ["p.id", "p.age", "p.team", "t.parent", "0", "1", "3", "-7", "28", "null::int"],
    "numeric": ["p.pay", "t.budget", "p.visits::numeric", "0.5", "900.00", "-12.345"],
    "float": ["p.score", "p.ratio::float8", "2.5::float8"],
    "text": ["p.name", "t.name", "p.code::text", "(p.info ->> 'a')", "'Ann'::text", "''::text"],
    "bool": ["p.active", "true", "false", "null::bool"],
    "date": ["p.born", "date '2024-02-29'"],
    "time": ["p.seen", "p.joined", "timestamp '2024-01-31 12:00:00.5'"],
    "span": ["p.shift", "interval '1 month'", "interval '-36 hours'"],
}
# A word in braces is an expression of that type, and `same` is one type throughout.
FORMS = {
    "int": [
        *["({int} + {int})", "({int} - {int})", "({int} * {int})", "({int} / nullif({int}, 0))"],
        *["({int} % 5)", "abs({int})", "length({text})", "strpos({text}, {text})"],
        *["({date} - {date})", "extract(month from {time})::int", "{bool}::int"],
    ],
    "numeric": [
        *["({numeric} + {int})", "({numeric} - {numeric})", "({numeric} * {numeric})"],
        *["({numeric} / nullif({numeric}, 0))", "round({numeric}, 1)", "floor({numeric})"],
        *["({numeric} % 7)", "(- {numeric})", "extract(epoch from {time})"],
    ],
    "float": [
        "({float} + {int})",
        "({float} - {float})",
        "sqrt(abs({float}))",
        "ceil({float} + 20)",
    ],
    "text": [
        *["({text} || {text})", "({text} || {int})", "upper({text})", "substr({text}, {int}, 3)"],
        *["left({text}, {int})", "replace({text}, 'n', {text})", "concat({same}, {text})"],
        *["({same})::text", "lpad({text}, 5, '*')", "to_char({time}, 'YYYY-MM')"],
    ],
    "bool": [
        *["({same} = {same})", "({same} < {same})", "({same} >= {same})", "({int} <> {numeric})"],
        *["({date} <= {time})", "({same} is null)", "({same} is distinct from {same})"],
        *["({same} between {same} and {same})", "({same} in ({same}, {same}))", "(not {bool})"],
        *[
            "({bool} and {bool})",
            "({bool} or {bool})",
            "({text} like '%n_')",
            "({text} ilike 'A%')",
        ],
        *["({int} = any(p.marks))", "({same} > all(array[{same}, {same}]))"],
        *["({int} in (select age from people))", "exists (select from teams where id = {int})"],
    ],
    "date": ["({date} + {int} % 400)", "({time})::date"],
    "time": ["({time} + {span})", "({date} - {span})", "date_trunc('day', {time})"],
    "span": ["({time} - {time})", "({span} + {span})", "({span} * 3)", "(- {span})"],
}
FOR_ANY_TYPE = [
    "coalesce({own}, {own})",
    "nullif({own}, {own})",
    "greatest({own}, {own})",
    "case when {bool} then {own} else {own} end",
]
SOURCES = [
    "people p join teams t on t.id = p.team",
    "people p left join teams t on t.id = p.team",
    "people p full join teams t on t.id = p.team",
    "people p, teams t",
]
# Equal numbers or intervals can be written differently, and either may stand for its group.
KEYS = ["int", "text", "bool", "date", "time"]
AGGREGATES = [
    *["count({same})", "count(distinct {same})", "sum({int})", "avg({int})", "sum({numeric})"],
    *["avg({numeric})", "min({text})", "max({time})", "round(max({numeric}), 4)", "sum({span})"],
    *["bool_or({bool})", "count(*) filter (where {bool})", "array_agg({same} order by p.id, t.id)"],
]
QUERIES = [
    "select {any}, {any}, {any} from {source}",
    "select p.id, t.id from {source} where {bool}",
    "select p.id, t.id from {source} order by {any} {direction}, 1, 2 limit 7 offset 1",
    "select {key}, {aggregate}, {aggregate} from {source} group by 1",
    "select distinct {key}, {key} from {source} order by 1 {direction}, 2",
    "select {int} from {source} {operation} select {int} from {source}",
    "select rank() over (partition by {key} order by {any} {direction}), p.id from {source}",
]


class Writer:
    """Fills in the words in braces."""

    def __init__(self, generator, depth, own=None):
        self.random, self.depth = generator, depth
        self.aliases = {"own": own, "same": generator.choice(list(LEAVES))}

    def __getitem__(self, word):
        choose = self.random.choice
        lists = {
            "source": SOURCES,
            "aggregate": AGGREGATES,
            "direction": ["", "desc", "nulls first", "desc nulls last"],
            "operation": ["union", "union all", "intersect", "except", "except all"],
        }
        if word in lists:
            return choose(lists[word]).format_map(self)
        kind = {**self.aliases, "any": choose(list(LEAVES)), "key": choose(KEYS)}.get(word, word)
        if self.depth == 0:
            return choose(LEAVES[kind])
        form = choose(FOR_ANY_TYPE if self.random.random() < 0.2 else FORMS[kind])
        return form.format_map(Writer(self.random, self.random.randrange(self.depth), kind))


def queries(seed, count):
    generator = random.Random(seed)
    return [generator.choice(QUERIES).format_map(Writer(generator, 3)) for _ in range(count)]
