"""The schema, and the small programs that agents are made of.

A program takes a function that runs SQL, a source of chance, and its agent's notes, through which
what it reads decides what a later program writes.
"""

SCHEMA = """
create table accounts (id integer primary key, balance integer check (balance >= 0), status text);
create table seats (id integer primary key, holder text);
create table products (id integer primary key, stock integer);
create table orders (id integer primary key, account references accounts, amount, token, at);
create table lines (id integer primary key, product,
    parent references orders on delete cascade deferrable initially deferred);
create table audit (id integer primary key, account, change, at default (julianday('now')));
create table tags (id integer primary key, name text unique, uses integer);
create table counters (name text primary key, uses integer);
create table log (what text);
create view spent as select account, sum(amount) as total from orders group by account;
create trigger audited after update of balance on accounts begin
    insert into audit (account, change) values (new.id, new.balance - old.balance);
end;
create trigger limited before insert on orders
when (select total from spent where account = new.account) + new.amount > 100 begin
    select raise(abort, 'over the limit');
end;
create trigger restocked after delete on lines begin
    update products set stock = stock + 1 where id = old.product;
end;
insert into accounts select value, 100, 'open' from json_each('[1, 2, 3, 4, 5, 6, 7, 8]');
insert into seats select id, null from accounts;
insert into products values (1, 2), (2, 9), (3, 50);
insert into orders (id, account, amount) values (1, 1, 40), (2, 2, 40), (3, 3, 40);
insert into lines values (1, 1, 1), (2, 2, 1), (3, 3, 2);
insert into tags values (1, 'a', 1), (2, 'b', 1);
"""

COUNTERS = {"stock", "uses"}
"""The columns that programs only ever add to."""


def one_of(chance, count=8):
    return chance.randint(1, count)


def letter(chance):
    return chance.choice("abcdef")


def look(sql, chance, notes):
    notes["account"] = one_of(chance)
    found = sql("select balance, status from accounts where id = ?", notes["account"])
    notes["balance"] = found.rows[0][0] if found.rows else 0


def act_on_notes(sql, chance, notes):
    if "account" not in notes:
        look(sql, chance, notes)
    elif notes["balance"] >= 100:
        sql("insert into log values (?)", f"loan for {notes['account']}")
    else:
        sql("update accounts set balance = ? where id = ?", notes["balance"] + 5, notes["account"])


def survey(sql, chance, notes):
    query, *parameters = chance.choice(
        [
            ("select count(*) >= 6 from seats where holder is null",),
            ("select id from accounts order by balance desc, id limit 1",),
            ("select total from spent where account = ?", one_of(chance)),
            ("select name from tags where name >= ?", letter(chance)),
            ("select sum(change) from audit where account = ?", one_of(chance)),
            ("select min(stock) > 0, random() as token, julianday('now') as at from products",),
            ("select product from lines join orders o on o.id = parent where account = ?", 1),
        ]
    )
    if any(row[0] for row in sql(query, *parameters).rows):
        sql("insert into log values (?)", letter(chance))


def deposit(sql, chance, notes):
    add = "update accounts set balance = balance + ? where id in (?, ?) and status = 'open'"
    sql(add, one_of(chance, 30), one_of(chance), one_of(chance))


def withdraw(sql, chance, notes):
    take = "update accounts set balance = balance - 60 where id = ?"
    if sql(take, one_of(chance, 4)).is_refused:
        sql("insert into log values ('declined')")


def freeze(sql, chance, notes):
    status = chance.choice(["open", "frozen"])
    sql("update accounts set status = ? where id = ?", status, one_of(chance))


def book(sql, chance, notes):
    seat, holder = one_of(chance), letter(chance)
    if sql("update seats set holder = ? where id = ? and holder is null", holder, seat).changed:
        sql("insert into log values (?)", f"booked {seat}")
    else:
        first_taken = "select min(id) from seats where holder is not null"
        sql(f"update seats set holder = null where id = ({first_taken})")


def order(sql, chance, notes):
    insert = """insert into orders (account, amount, token, at)
                values (?, ?, random(), julianday('now'))"""
    made, product = sql(insert, one_of(chance, 9), one_of(chance, 70)), one_of(chance, 3)
    if not made.is_refused:
        notes["order"] = made.last_id
        if sql("update products set stock = stock - 1 where id = ? and stock > 0", product).changed:
            add = "insert into lines (product, parent) values (?, ?) returning id"
            sql(add, product, made.last_id)


def reorder(sql, chance, notes):
    copy = """insert into orders (account, amount, token)
              select account, 5, random() from orders where account = ? order by id limit 2
              returning id, token"""
    sql(copy, one_of(chance, 4))


def cancel(sql, chance, notes):
    sql("delete from orders where id = ?", notes.pop("order", None) or one_of(chance, 6))


def add_line(sql, chance, notes):
    sql("insert into lines (product, parent) values (3, ?)", one_of(chance, 6))


def open_or_close(sql, chance, notes):
    if sql(
        "insert into accounts values (?, 10, 'open')", account := 6 + one_of(chance, 3)
    ).is_refused:
        sql("delete from accounts where id = ?", account)


def count(sql, chance, notes):
    upsert = "insert into counters values (?, 1) on conflict do update set uses = uses + 1"
    sql(upsert, chance.choice("ab"))


def sell(sql, chance, notes):
    sql("update products set stock = stock - 1 where id = ? and stock > 0", one_of(chance, 3))


def tag(sql, chance, notes):
    upsert = """insert into tags (name, uses) values (?, 1), (?, 1)
                on conflict (name) do update set uses = uses + 1 returning id"""
    sql(upsert, letter(chance), letter(chance))


def tidy(sql, chance, notes):
    statement = [
        "delete from tags where name = ?",
        "insert or ignore into tags (name, uses) values (?, 0)",
        "delete from log where what = ?",
    ]
    sql(chance.choice(statement), letter(chance))


def reseat(sql, chance, notes):
    statement = [
        "replace into seats values (?, 'staff')",
        "update or ignore seats set id = id + 1 where id = ? + 4",
        "update seats set holder = 'vip' where id = (select max(id) - ? from seats)",
        "update seats set holder = status from accounts a where a.id = seats.id and a.id = ?",
    ]
    sql(chance.choice(statement), one_of(chance))


def tag_until_refused(sql, chance, notes):
    insert = "insert or fail into tags (name, uses) values (?, 0), (?, 0)"
    sql(insert, letter(chance) * 2, letter(chance))


def transaction(sql, chance, notes):
    sql("begin")
    for _ in range(one_of(chance, 2)):
        chance.choice([*SIMPLE, savepoint, savepoint, savepoint])(sql, chance, notes)
    if chance.random() < 0.2 or sql("commit").is_refused:
        sql("rollback")


def savepoint(sql, chance, notes):
    sql("savepoint trial")
    chance.choice(SIMPLE)(sql, chance, notes)
    if chance.random() < 0.6:
        sql("rollback to trial")
    sql("release trial")


def trial(sql, chance, notes):
    sql("begin")
    savepoint(sql, chance, notes)
    if sql("commit").is_refused:
        sql("rollback")


SIMPLE = [look, act_on_notes, survey, deposit, withdraw, freeze, book, order, order, reorder]
SIMPLE += [cancel, add_line, open_or_close, count, count, sell, sell, tag, tidy]
SIMPLE += [reseat, tag_until_refused]


def some_programs(chance):
    """Agents that share a few programs get in each other's way more often than with them all."""
    return [*chance.sample(SIMPLE, chance.choice([4, 8, 16])), transaction, trial]
