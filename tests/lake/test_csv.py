import csv
import os
import pty
import random
import subprocess
from contextlib import suppress

import pytest

import anabranch
from support.server import command, run

from .reading import SEEDS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RUSSIAN = "Привет как дела у вашей семьи сегодня"  # noqa: RUF001
CLEAN = """id,name,zip,amount,account,day
1,Zoë Müller,01234,1234.5,12345678901234567890,03/04/2026
2,"Lee, Ann",99501,-0.25,7,12/11/2026
3,José,,10,,
"""
ROWS = [
    (1, "Zoë Müller", "01234", 1234.5, "12345678901234567890", "03/04/2026"),
    (2, "Lee, Ann", "99501", -0.25, "7", "12/11/2026"),
    (3, "José", None, 10.0, None, None),
]
EUROPEAN = """id;name;zip;amount;account;day
1;Zoë Müller;01234;1.234,50;12345678901234567890;03/04/2026
2;Lee, Ann;99501;-0,25;7;12/11/2026
3;José;;10;;
"""
HEADER, *LINES = CLEAN.splitlines(keepends=True)
SAVED = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\n", 1).encode(),
    "doubled cr": CLEAN.replace("\n", "\r\r\n").encode(),
    "comments": f"# export, May\n# by Ann, Bo, Cy, Di, Ed, Flo, Gus\n{CLEAN}".encode(),
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  ", ", ").encode(),
    "no last line end": CLEAN.strip().encode(),
    "semicolons": EUROPEAN.encode(),
    "excel in germany": f"sep=;\n{EUROPEAN}".replace("\n", "\r\n").encode("cp1252"),
    "tabs": EUROPEAN.replace(";", "\t").encode("utf-16"),
    "title": f"Leads, by region\nExported today\n\n{CLEAN}".encode(),
    "padded title": f"Leads,,,,,\n,,,,,\n{CLEAN}".encode(),
    "empty rows": "".join(["\n", HEADER, "\n", *(f"{it},,,,,\n \n" for it in LINES)]).encode(),
    "repeated header": "".join([HEADER, LINES[0], HEADER, *LINES[1:]]).encode(),
    "trailing delimiters": CLEAN.replace("\n", ",\n").encode(),
    "spaces after semicolons": EUROPEAN.replace(";", "; ").encode(),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"').encode(),
    "marked as text": CLEAN.replace("01234,", '"=""01234""",').encode(),
}


@pytest.fixture
def load(local, tmp_path):
    def load(content, table="t", **options):
        file = tmp_path / "file.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        load.report = local.main.import_file(file, table, **options)
        return local.main.execute(f"select * from {table}").rows

    return load


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_table(local, load, form):
    assert repr(load(SAVED[form])) == repr(ROWS)
    assert local.main.execute("select * from t").columns == HEADER.strip().split(",")
    assert len(local.main.log()) == 2


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "12"], ["007", "12"]),
        (["+4930123456", "5"], ["+4930123456", "5"]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["9007199254740993", "1.5"], ["9007199254740993", "1.5"]),
        (["0.1234567890123456789", "2"], ["0.1234567890123456789", "2"]),
        (["0.30000000000000004", "1e-05"], [0.30000000000000004, 1e-05]),
        (["12E3", "4"], ["12E3", "4"]),
        (["1.234", "2"], [1.234, 2.0]),
        (["192.168.100.200", "1"], ["192.168.100.200", "1"]),
        (["1", "N/A"], [1, None]),
        (["US", "NA"], ["US", "NA"]),
        (["$5", "6"], ["$5", "6"]),
        ([" 5 ", "1e999"], [" 5 ", "1e999"]),
    ],
)
def test_a_cell_becomes_a_number_only_if_nothing_is_lost(load, cells, values):
    rows = load("name,value\n" + "".join(f"x,{cell}\n" for cell in cells))
    assert repr([row[1] for row in rows]) == repr(values)


def test_quotes_are_never_dropped(load):
    with pytest.raises(anabranch.Error, match="line 3: a quoted cell goes on"):
        load('a,b\n"x ""y""",1\n"x \\"y\\" z",2\n')
    with pytest.warns(UserWarning, match="quotes are read as text"):
        assert load('a\tb\n"Hi" he said\t"x"\n') == [('"Hi" he said', '"x"')]
    with pytest.warns(UserWarning, match="line 2 makes one cell of several lines"):
        load('a\tb\n"open\t1\nmid\t2\n5"\t3\n')


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_ends_inside_a_cell_are_kept(load, end):
    cells = ["a\r\nb", "a\nb", "a\rb"]
    assert load(end.join(["s,n", *(f'"{it}",1' for it in cells)])) == [(it, 1) for it in cells]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("tag\none\ntwo\na;b\n", [("one",), ("two",), ("a;b",)]),
        ("tag\na|b\none\ntwo\n", [("a|b",), ("one",), ("two",)]),
        ("ab,c\nx,y\na,bc\n", [("x", "y"), ("a", "bc")]),
        ("#,name\nx,y\n", [("x", "y")]),
        ("# of legs,name\n4,cat\n", [(4, "cat")]),
        ("#tag\n#one\n", [("#one",)]),
        ("Report\nname,city\nx,y\n", [("x", "y")]),
        ("Umsatz\nname;netto\nx;1\n", [("x", 1)]),
        ("People\nMay\n\nname,city\nx,y\n", [("x", "y")]),
        ("# export, May\nname;city\nx;y\n", [("x", "y")]),
    ],
)
def test_titles_are_skipped_and_rows_are_not(load, content, rows):
    assert load(content) == rows


def test_an_apostrophe_is_not_removed_in_silence(load):
    with pytest.warns(UserWarning, match='"\'05" on line 3 .* give raw'):
        assert load("year,n\nnone,1\n'05,2\n") == [("none", 1), ("05", 2)]
    assert load("year,n\n'05,2\n", "u", raw=True) == [("'05", 2)]
    assert load.report.notes == []


def test_the_encoding_holds_for_the_whole_file(load):
    with pytest.warns(UserWarning, match="read as Windows-1252"):
        assert load(b"s,n\n" + b"x,1\n" * 100_000 + b"Jos\xe9,2")[-1] == ("Jos\xe9", 2)
    with pytest.raises(anabranch.FormatError, match="line 2: this is not Shift_JIS"):
        load(b"s,n\n\x81 ,1\n", encoding="shift_jis")


@pytest.mark.parametrize("at", range(4))
def test_numbers_that_one_cell_keeps_as_text_get_a_note_wherever_it_is(load, at):
    cells = ["1.5", "2", "30"]
    cells.insert(at, "(0.25)")
    assert load("\n".join(["n", *cells])) == [(it,) for it in cells]
    assert load.report.notes == [f'column "n" is kept as text, for "(0.25)" on line {at + 2}']


def test_addresses_stay_text_among_decimal_commas(load):
    assert load("v;n\n192.168.100.200;1,5\n") == [("192.168.100.200", 1.5)]


@pytest.mark.parametrize(
    "content",
    [
        "rate\tborrowers\n4.125\t17,18\n3.875\t21\n",
        "rate\tborrowers\n4,125\t17,18\n",
        "rate;amount\n4.125;1250,50\n3.875;80,10\n",
        "rate;section\n4,125;1.2\n",
        "rate;a;b\n4.125;1.250,50;2.5\n",
        'rate,n\n4.125,1\n"3,875",2\n',
    ],
)
def test_weak_or_mixed_signs_of_the_decimal_mark_are_not_enough(load, content):
    with pytest.raises(anabranch.Error, match=r'column "rate" .* give the decimal mark'):
        load(content)
    assert load(content, decimal="." if "4.125" in content else ",")[0][0] == 4.125
    assert not any("rate" in note for note in load.report.notes)


@pytest.mark.parametrize(
    ("content", "row", "read_as"),
    [
        ("n;price\n1.200;12,50\n", (1200, 12.5), "thousands"),
        ("n\tprice\n1.200\t1.250,50\n", (1200, 1250.5), "thousands"),
        ("n;price\n4,125;1250,50\n", (4.125, 1250.5), "fractions"),
        ('n,price\n"1,200",1250.50\n', (1200, 1250.5), "thousands"),
        ("n\tprice\n1,200\t12.50\n", (1200, 12.5), "thousands"),
        ("n;price\n4.125;12.50\n", (4.125, 12.5), "fractions"),
        ("n\tprice\n4.125\t12\n", (4.125, 12), "fractions"),
    ],
)
def test_a_decimal_mark_from_outside_the_column_gets_a_note(load, content, row, read_as):
    assert load(content) == [row]
    [note] = load.report.notes
    assert note.startswith('in column "n"')
    assert f"read as {read_as}" in note


def test_a_column_that_settles_its_decimal_mark_gets_no_note(load):
    assert load("n;m\n1.200;1\n2,5;2\n") == [(1200, 1), (2.5, 2)]
    assert load.report.notes == []
    assert load("n,m\n4.125,1\n", "u") == [(4.125, 1)]
    assert load.report.notes == []


@pytest.mark.parametrize("label", ["Subtotal", "Total", "East Total", "Zwischensumme"])
def test_a_sum_among_the_rows_gets_a_note(load, label):
    with pytest.warns(UserWarning, match=f'"{label}" on line 3 looks like a sum'):
        assert load(f"name,n\nA,1\n{label},1\nB,2\n") == [("A", 1), (label, 1), ("B", 2)]


def test_an_empty_id_is_not_made_up(local, load):
    local.main.execute("create table t (id integer primary key, n)")
    with pytest.raises(anabranch.ConstraintError, match=r'line 2: .*"id" is null'):
        load("id,n\n,a\n5,b\n")
    assert load("n\na\n") == [(1, "a")]


def test_the_last_row_counts_towards_a_column_s_type(load):
    with pytest.warns(UserWarning, match='"n" is kept as text, for "4 or 5" on line 50002'):
        rows = load("n,m\n" + "1,1\n" * 50_000 + "4 or 5,0.5\n")
    assert (rows[0], rows[-1]) == (("1", 1.0), ("4 or 5", 0.5))


@pytest.mark.parametrize(
    ("content", "message", "options", "rows"),
    [
        ("a;b\nx;1.234\n", 'line 2: "1.234" in column "b"', {"decimal": ","}, [("x", 1234)]),
        ('a,b\nx,"1,234"\n', "line 2: .*decimal mark", {"decimal": "."}, [("x", 1234)]),
        ('a,b\nx,"1,2"\n', "line 2: .*more than one way", {"types": {"b": "text"}}, [("x", "1,2")]),
        ("a;b,c\nx;y,z\n", "line 1: .*give the delimiter", {"delimiter": ";"}, [("x", "y,z")]),
        (
            "7,Ann\n8,Bo\n",
            'line 1: "7" is more like a value',
            {"header": 0},
            [(7, "Ann"), (8, "Bo")],
        ),
        ("Who,Sums\nname,net\nx,1\n", "line 2: .*second header", {"header": 2}, [("x", 1)]),
        (
            "People, May\n\nname,city\nx,y\n",
            "line 1: .*title .* line 3",
            {"header": 3},
            [("x", "y")],
        ),
        ("Report\n\nemail\nx\n", "line 1: .*title .* line 3", {"header": 3}, [("x",)]),
        ("Of:,Ann\nIn:,EUR\n\na,b\nx,y\n", "line 1: .*line 4", {"header": 4}, [("x", "y")]),
        ("# export, May\na,b\nx,y\n", "line 1: .*title .* line 2", {"header": 2}, [("x", "y")]),
        ("# export\remail\rx\r", "line 1: .*title .* line 2", {"header": 2}, [("x",)]),
        ("tag\na;b\nc;d\n", 'line 2: .*row under "tag"', {"header": 1}, [("a;b",), ("c;d",)]),
        (
            "tag\none\na;b\nc;1\n",
            'line 3: .*row under "tag"',
            {"header": 1},
            [("one",), ("a;b",), ("c;1",)],
        ),
        (
            "name,\nAnn,\nBo,late\nCy,5\n",
            'line 3: .*row under "name"',
            {"header": 1},
            [("Ann", None), ("Bo", "late"), ("Cy", "5")],
        ),
        (
            ",a,b\n\nx,y,z\np,q,r\n",
            "line 3: .*on line 1",
            {"header": 1},
            [("x", "y", "z"), ("p", "q", "r")],
        ),
        ("price\n1,50\n2,75\n", "line 2: .*decimal comma", {"delimiter": ";"}, [(1.5,), (2.75,)]),
        ("a,b\nx,1\nTotal,1\n", "line 3: .*a sum", {"header": 1}, [("x", 1), ("Total", 1)]),
        ("n\nLee, Ann\nLi, Bo\n", "line 2", {"delimiter": "|"}, [("Lee, Ann",), ("Li, Bo",)]),
        (
            f"a,b\n{RUSSIAN},1\n".encode("cp1251"),
            "not UTF-8, and may be windows-1251",
            {"encoding": "windows-1251"},
            [(RUSSIAN, 1)],
        ),
    ],
)
def test_what_is_ambiguous_is_asked(load, content, message, options, rows):
    with pytest.raises(anabranch.Error, match=message):
        load(content)
    assert load(content, **options) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,A\nx,y,z\n", 'line 1: columns 1 and 3 are both named "A"'),
        (
            'a,b\r\n"x\r\ny",1\r\n\r\nz,2,3\r\n',
            "line 5: the table has 2 columns, and this line has 3",
        ),
        ('a,b\r"x\ry",1\r\rz,2,3\r', "line 5: the table has 2 columns"),
        ("tag\none\ntwo\na,b\n", 'line 4: .*row under "tag"'),
        ("a,b\nx,1\nexported today\n", "line 3: the table has 2 columns, and this line has 1"),
        ('a,b\nx,1\ny,"open\nz,3\n', "line 3: a quote is opened and never closed"),
        ("a,b\né,è\n".encode() + b"\xe9,1\n", "line 3: this is not UTF-8"),
        ("name\nAnn\n".encode("utf-32"), "UTF-32"),
        ("street\nElm, Nr. 4\nOak, 12\n", 'line 2: .*row under "street"'),
        (b"PK\x03\x04....", "a workbook"),
        ("", "no header"),
    ],
)
def test_what_is_broken_is_named_and_changes_nothing(local, load, content, message):
    head = local.main.head
    with pytest.raises(anabranch.Error, match=message):
        load(content)
    assert local.main.head == head


def test_rows_are_added_to_a_table_by_its_own_types(local, load):
    local.main.execute("create table t (id integer primary key, code text, day date, ok boolean)")
    assert load("OK,code,day\nyes,12,2026-03-04\n") == [(1, "12", "2026-03-04", 1)]
    head, many = local.main.head, "".join(f"{n},x\n" for n in range(2, 40_000))
    for content, message in [
        ("code,day\nx,03/04/2026\n", "line 2: .*day and month are never guessed"),
        ("id,code\n007,x\n", 'line 2: "007" in column "id" is not a plain number'),
        (f"id,code\n{many}39990,twin\n", "line 40000, id = 39990: UNIQUE constraint failed: t.id"),
        ("id,other\n5,x\n", 'no column "other"'),
    ]:
        with pytest.raises(anabranch.Error, match=message):
            load(content)
    assert local.main.head == head


def test_a_key_is_neither_null_nor_doubled(load):
    with pytest.raises(anabranch.ConstraintError, match='column "id" is null'):
        load("id,a\n1,x\n,y\n", key="id")
    with pytest.raises(anabranch.ConstraintError, match="line 4, id = 1: UNIQUE"):
        load("id,a\n1,x\n2,y\n1,z\n", key="id")


def test_names_stay_text(local, load):
    load('"x""); drop table t; --",select\na,b\n')
    assert local.main.execute("select * from t").columns == ['x"); drop table t; --', "select"]
    with pytest.raises(anabranch.InvalidInput, match="is not a type"):
        load("a,b\nx,y\n", "u", types={"a": "text); drop table t; --"})


def test_an_import_can_be_watched_and_stopped(local, load):
    seen, content = [], "a,b\n" + "x,1\n" * 100_000
    load(content, progress=lambda *both: seen.append(both))
    assert len(seen) > 3
    assert seen == sorted(seen)
    assert seen[-1] == (len(content), len(content))
    head = local.main.head
    with pytest.raises(ZeroDivisionError):
        load(content, progress=lambda done, total: 1 / (done < total))
    assert local.main.head == head


def test_the_command_draws_a_bar_only_on_a_terminal(tmp_path):
    (file := tmp_path / "leads.csv").write_text("a,b\n" + "x,1\n" * 100_000)
    line = [*command(), "import", tmp_path / "new.db", file]
    assert "%" not in subprocess.run(line, check=True, capture_output=True, text=True).stderr
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(line, stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"}):
        os.close(theirs)
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert b"%, " in shown
    assert "200000" in run("sql", tmp_path / "new.db", "select count(*) from leads")


def test_exported_text_stays_text_in_a_spreadsheet(main, tmp_path):
    risky = ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", " =1", "007", "1e5", "1-2", "TRUE", "'=1"]
    safe = ["plain", "2026-03-04", "it's", "a;=1"]
    main.execute('create table t ("=head" text, n)')
    main.executemany("insert into t values (?, -5)", [(it,) for it in risky + safe])

    def cells(name, **options):
        assert main.export(tmp_path / name, "t", **options) == len(risky + safe)
        with (tmp_path / name).open(newline="") as file:
            return [*csv.reader(file)]

    marked = [[f"'{it}", "-5"] for it in risky] + [[it, "-5"] for it in safe]
    assert cells("a.csv") == [["'=head", "n"], *marked]
    assert cells("b.csv", raw=True) == [["=head", "n"], *([it, "-5"] for it in risky + safe)]
    assert '"a;=1"' in (tmp_path / "a.csv").read_text()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "parquet"])
def test_an_export_comes_back_as_it_was(main, tmp_path, ending, seed):
    pick = random.Random(seed)
    pieces = [*"\"',;\t\n\r =-0é😀x", "007", "1.5", "NULL"]
    rows = [
        (
            pick.randrange(-(2**63), 2**63),
            "".join(pick.choices(pieces, k=pick.randint(1, 4))),
            pick.choice([None, pick.random() * 10 ** pick.randint(-9, 20)]),
            pick.choice([None, pick.randbytes(3)]),
        )
        for _ in range(300)
    ]
    main.execute("create table t (n integer, s text, x real, b blob)")
    main.executemany("insert into t values (?, ?, ?, ?)", rows)
    main.export(file := tmp_path / f"t.{ending}", "t")
    main.import_file(file, "back", types={"b": "blob"})
    assert main.execute("select * from back").rows == rows


def test_a_row_may_come_before_the_one_that_it_refers_to(local, tmp_path):
    local.main.execute("create table staff (id integer primary key, boss references staff)")
    (file := tmp_path / "staff.csv").write_text("id,boss\n1,2\n2,\n3,9\n")
    with pytest.raises(anabranch.ConstraintError, match='rowid 3 refers to none of "staff"'):
        local.main.import_file(file)
    file.write_text("id,boss\n1,2\n2,\n")
    assert local.main.import_file(file).tables == {"staff": 2}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_long_fraction_below_one_is_not_taken_for_a_code(local, tmp_path):
    (file := tmp_path / "t.csv").write_text("id,v\n1,2.5\n2,0.1234567890123456789\n")
    assert "kept as text" in local.main.import_file(file).notes[0]
