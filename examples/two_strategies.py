"""Try two lead-scoring strategies on two forks of a CRM, compare them, and merge one."""

import anabranch

STRATEGIES = {
    "by-size": "update leads set tier = 'hot' where employees >= 400",
    "by-interest": "update leads set tier = 'hot' where visits >= 7",
}


def create_crm(crm: anabranch.Branch) -> None:
    crm.execute("""create table leads (
        id integer primary key, company text, employees integer, visits integer,
        expected_value integer, owner text, tier text default 'cold')""")
    crm.executemany(
        "insert into leads (company, employees, visits, expected_value) values (?, ?, ?, ?)",
        [(f"Company {n}", n * 37 % 500, n % 10, 1000 * (n % 10) + 100) for n in range(100)],
    )


def main() -> None:
    with anabranch.open(":memory:") as db:
        crm = db.main
        create_crm(crm)

        values = {}
        for name, strategy in STRATEGIES.items():
            fork = crm.fork(name)
            fork.execute(strategy)
            [(values[fork],)] = fork.execute(
                "select sum(expected_value) from leads where tier = 'hot'"
            )
            print(
                f"{name}: {fork.diff().counts['leads'].updated} hot leads worth ${values[fork]:,}"
            )

        # Sales goes on working meanwhile, on some of the same rows.
        crm.execute("update leads set owner = 'Ann' where id <= 10")

        best = max(values, key=values.__getitem__)
        best.merge(message=f"score leads {best.name}")
        for fork in values:
            fork.discard()
        [(hot, owned)] = crm.execute("select count(*), count(owner) from leads where tier = 'hot'")
        print(f"merged {best.name}: {hot} hot leads, of which Ann owns {owned}")


if __name__ == "__main__":
    main()
