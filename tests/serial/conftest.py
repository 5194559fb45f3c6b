import pytest


@pytest.fixture
def shop(main):
    main.executescript("""
        create table items (id integer primary key, name text, stock integer);
        create table orders (id integer primary key,
            item references items deferrable initially deferred);
        create table log (what);
        insert into items values (1, 'pen', 5), (2, 'ink', 5);
    """)
    return main
