"""CSV and JSON through the scanner. Expected values are those that were written."""

import bz2
import csv
import gzip
import io
import json
import lzma
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.formats.text import table
from support.lake import duck, scan_all

from pgmoor.errors import SqlError
from pgmoor.lake.formats import open_table
from pgmoor.lake.plain.options import ReadOptions, pack
from pgmoor.lake.text import delimited
from pgmoor.storage.locations import Location

CLEAN = "id,name,price,day,ok\n1,Zoë,1234.50,2024-01-02,true\n2,Al,0.25,2024-03-25,false\n"
NAMES = ["id", "name", "price", "day", "ok"]
ROWS = [(1, "Zoë", Decimal("1234.50"), date(2024, 1, 2), True), (2, "Al", Decimal("0.25"), date(2024, 3, 25), False)]


def dated(first, second):
    return CLEAN.replace("2024-01-02", first).replace("2024-03-25", second)


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("true\n", "true\r\n").replace("false\n", "false\r"),
    "windows twice": CLEAN.replace("\n", "\r\r\n"),
    "joined": CLEAN.replace("true\n", "true\n\ufeffid,name,price,day,ok\n"),
    "title of two lines": '"Sales\nreport"\r\n' + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "german": dated("02.01.2024", "25.03.2024").replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
    "sep": "sep=;\n" + CLEAN.replace(",", ";"),
    "case": CLEAN.replace("id,name", "ID,Name").replace("true", "TRUE").replace("false", "False"),
    "padded": CLEAN.replace(",1234.50,", ", 1234.50 ,").replace("id,name", " id , name"),
    "no-break spaces": CLEAN.replace("1234.50", "1\u00a0234.50\u00a0"),
    "spaced": CLEAN.replace(",", ", "),
    "thousands": CLEAN.replace("1234.50", '"1,234.50"').replace("0.25", ".25"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "rows of spaces": CLEAN.replace("\n", "\n  \n"),
    "title": "Sales report\n" + CLEAN,
    "padded titles": "Sales,,,,\nExported,2024-05-01,,,\n,,,,\n" + CLEAN,
    "unused columns": CLEAN.replace("\n", ",,\n"),
    "american": dated("1/2/2024", "3/25/2024"),
    "named months": dated("2 JAN 2024", '"March 25, 2024"'),
    "year first": dated("2024/1/2", "2024-03-25"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, how):
    assert read(SAVED[how]) == (NAMES, ROWS)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "12"], None),
        (["+4912345", "12"], None),
        (["1", "unknown"], None),
        (["NA", "DE"], None),
        (["NA", "NULL"], None),
        (["1", "N/A", "NA", "NULL", "\\N", "#N/A"], [1, None, None, None, None, None]),
        (["+1.5551234567", "+44.2071234567"], None),
        (["+5", "-3", "0"], [5, -3, 0]),
        (["10.100.200.150"], None),
        (["1.100.200", "2.300.400"], None),
        (["555 123 456"], None),
        (["555 123 456", "1 200"], [555123456, 1200]),
        (["f", "f"], None),
        (["t", "f", "NA"], [True, False, None]),
        (["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"], None),
        (["9007199254740993", "1e-05"], None),
        (["1.000000000000000056e-01", "+2.5E+00"], [0.1, 2.5]),
        (["1e5", "12E3"], None),
        (["2024-02-30", "2024-02-01"], None),
        (["2024-01-02 23:59:59.9999999"], [datetime(2024, 1, 3)]),
        (["2024-01-02 03:04:05Z", "2024-01-02 03:04:05"], None),
        (["1e-05", "0.12345678901234567890123"], None),
        (["1.5e400"], None),
        (["1" * 45, "0.5"], None),
        (["9223372036854775807", "-1"], [2**63 - 1, -1]),
        (["9223372036854775808"], [2**63]),
        (["0.12345678901234567890123", "1.234"], [Decimal("0.12345678901234567890123"), Decimal("1.234")]),
        (["1e-05", "0.30000000000000004", "-Infinity"], [1e-05, 0.1 + 0.2, float("-inf")]),
        (["9:05:00"], [time(9, 5)]),
        (["2024-01-02T03:04:05.5", "2024-01-03"], [datetime(2024, 1, 2, 3, 4, 5, 500000), datetime(2024, 1, 3)]),
        (["3/25/2024 12:05 AM", "1/2/2024 1:05:09 pm"], [datetime(2024, 3, 25, 0, 5), datetime(2024, 1, 2, 13, 5, 9)]),
        (["2024-01-02T03:04:05Z", "2024-01-02 08:34:05+05:30"], [datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)] * 2),
    ],
    ids=str,
)
def test_no_value_is_altered(read, cells, values):
    assert read("k,v\n" + "".join(f"k,{cell}\n" for cell in cells))[1] == [("k", each) for each in values or cells]


def test_a_late_value_decides_the_type(read):
    rows = read("a,b\n" + "1,1\n" * 60_000 + "x,0.125\n")[1]
    assert (rows[0], rows[-1], len(rows)) == (("1", 1), ("x", Decimal("0.125")), 60_001)
    rows = read('{"a":1}\n' * 30_000 + '{"a":1.5,"late":"x"}\n', "t.jsonl")[1]
    assert (rows[0], rows[-1]) == ((1, None), (Decimal("1.5"), "x"))


def test_options(read):
    assert read('a,b\nNA,""\n1,NA\n', null="NA")[1] == [(None, ""), (1, None)]
    assert read("a,b\n,\n1,2\n", keep_empty_rows="true")[1] == [(None, None), (1, 2)]
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == (NAMES, ROWS)
    assert read('a,b\n"x\\"y",1\n', escape="\\")[1] == [('x"y', 1)]
    assert read(gzip.compress(CLEAN.encode()), compression="gzip") == (NAMES, ROWS)
    assert read("a,b\n") == (["a", "b"], [])
    for bad in (
        {"secret": "x"},
        {"delimiter": "ab"},
        {"skip": "-1"},
        {"header": "1'"},
        {"date_format": "%s"},
        {"encoding": "base64"},
        {"skip": ("1", "2")},
    ):
        with pytest.raises(SqlError, match=r"must be|not valid"):
            read(CLEAN, **bad)


def test_several_null_markers_replace_the_usual_ones(read):
    assert read('a,b\nx,-\n?,1\n"-",2\n', null=("-", "?"))[1] == [("x", None), (None, 1), ("-", 2)]
    assert read("a,b\nx,1\ny,NA\n", null="")[1] == [("x", "1"), ("y", "NA")]


@pytest.mark.parametrize("codec", ["cp1251", "utf-16-be", "utf-32", "shift_jis", "gb18030", "utf-8-sig"])
def test_any_codec(read, codec):
    assert read("a,b\r\nЖук,1\r\n".encode(codec), encoding=codec)[1] == [("Жук", 1)]
    assert read(gzip.compress('[{"a":"Жук"}]'.encode(codec)), "t[1].json.gz", encoding=codec)[1] == [("Жук",)]


def test_comment_lines(read):
    text = '# it\'s "odd\na,b\n1,"x\n# kept"\n# 5" disc, too\n2,#y\n#'
    assert read(text, comment="#") == (["a", "b"], [(1, "x\n# kept"), (2, "#y")])
    assert read('// top\n{"a":"//"}\n  // end', "t.json", comment="//")[1] == [("//",)]


def test_records_under_a_key(read):
    page = '{"n": 12, "other": [{"data": 1}], "page": {"data": [\n{"a":\n1.10}, {"a": 0.12345678901234567890}]}}\n'
    assert (
        read(page * 2, "t.json", records="page.data")[1] == [(Decimal("1.1"),), (Decimal("0.1234567890123456789"),)] * 2
    )
    assert read('{"a.b": [{"c": 1}]}', "t.json", records=("a.b",))[1] == [(1,)]
    with pytest.raises(SqlError, match=r'(?s)without the key "data".*"n", "other", "page"'):
        read(page, "t.json", records="data")
    with pytest.raises(SqlError, match="not valid JSON near line 3"):
        read(page[:-9], "t.json", records="page.data")
    large = json.dumps({"data": [{"n": n, "pad": "x" * 9000} for n in range(2000)]})
    with pytest.raises(SqlError, match="RECORDS"):
        read(large, "t.json")
    assert [row[0] for row in read(large, "t.json", records="data")[1]] == list(range(2000))


def test_a_column_with_a_given_type_is_read_from_its_own_text(tmp_path):
    (tmp_path / "t.csv").write_text("a;b;c;d;e\n1.50;1.234,50;25.03.2024;01/02/24;NA\n 2;NA;;;x\n")
    format = pack("csv", ReadOptions(typed_columns="a:text b:number c:moment d:moment e:value"))
    rows = duck().sql(scan_all(open_table(format, Location(str(tmp_path))).snapshot()).sql).fetchall()
    assert rows == [("1.50", "1234.50", date(2024, 3, 25), "01/02/24", "NA"), (" 2", None, None, None, "x")]


def test_options_as_they_were_first_stored(tmp_path):
    for codec, stored in {"latin-1": "latin-1", "utf-16-le": "utf-16"}.items():
        (tmp_path / "t.csv").write_bytes("a,b\né,nil\n".encode(codec))
        snapshot = open_table(f'csv {{"encoding": "{stored}", "null": "nil"}}', Location(str(tmp_path))).snapshot()
        assert duck().sql(scan_all(snapshot).sql).fetchall() == [("é", None)]


def test_compressed(read):
    assert read(gzip.compress(CLEAN.encode()), "t.CSV.gz") == (NAMES, ROWS)
    assert read(bz2.compress(CLEAN.encode()), "t.csv.bz2") == read(lzma.compress(CLEAN.encode()), "t.csv.xz")
    assert read(pa.compress(b'{"a":1}', "zstd", asbytes=True), "t.ndjson.zst")[1] == [(1,)]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.csv", "a,b\n1,2\n3,4\n5,6,7\n", "line 4 .* too many"),
        ("t.csv", 'a,b\n1,"x\n2,3\n', "line 2 .* quote"),
        ("t.csv", CLEAN.encode("utf-16"), "not utf-8"),
        ("t.csv", 'a,b\r\n1,"x\ny"\n2,"z\n', "line 4 .* never closed"),
        ("t.csv", 'a,b\n1,"x\ny"\n2,"z"z', "stray quote"),
        ("t.csv", 'a,b\n1,"x\ny"\n2', "too few"),
        ("t.csv", "a,b\n1,2\n".encode("utf-16-le"), "line 1 .* not utf-8"),
        ("t.csv", "a,b\n1," + "x" * 3_000_000, "2 MB"),
        ("t.csv", "", "is empty"),
        ("t.csv", ",".join(f"c{n}" for n in range(1601)), "1600 columns"),
        ("t.csv.bz2", "x", "cannot be read"),
        ("t.csv.gz", gzip.compress(b"a,b\n" + b"".join(b"%d,2\n" % n for n in range(9999)))[:-2000], "cannot be read"),
        ("t.json", '{"a":1}\n{"a":', "not valid JSON near line 2"),
        ("t.json", '{"a":1}\n{"a":1,"a":2}', "line 2 .* twice"),
        ("t.json", "[1,2]", "not an object"),
        ("t.json", '{"a":"\\u00001"}', "u0000"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_files_are_refused(read, name, content, words):
    with pytest.raises(SqlError, match=words):
        read(content, name)


def test_json_keeps_every_digit(read):
    record = r'{"Zip":"007","n":0.12345678901234567890123,"a/b":{"x":[1.10,"2 \" 3",-1e400]},"d":"2024-01-02","m":1.50}'
    other = '{"m":"1","":true,"n":null,"a/b":null}'
    rows = [
        ("007", Decimal("0.12345678901234567890123"), r'{"x":[1.10,"2 \" 3",-1e400]}', date(2024, 1, 2), "1.50", None),
        (None, None, None, None, '"1"', True),
    ]
    for content in (f"{record}\n{other}", f"\ufeff{record}\r\n\r\n{other}\r\n", f"[\n {record},\n {other}\n]"):
        assert read(content, "t.json") == (["zip", "n", "a/b", "d", "m", "column_6"], rows)


def test_a_folder_is_typed_as_a_whole_and_each_file_read_once(tmp_path, monkeypatch):
    surveyed, survey = [], delimited.survey
    monkeypatch.setattr(delimited, "survey", lambda *given: surveyed.append(given[1].path) or survey(*given))
    for name, content in {
        "y=1/a.csv": "n,d\n1,01/02/2024\n",
        "y=2/b.csv": "D;N\n25/03/2024;007\n",
        "README.md": "x",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    assert table(tmp_path) == (["n", "d", "y"], [("1", date(2024, 2, 1), 1), ("007", date(2024, 3, 25), 2)])
    (tmp_path / "y=2/b.csv").write_text("n,d\n2,03/25/2024\n")
    assert table(tmp_path)[1] == [(1, date(2024, 1, 2), 1), (2, date(2024, 3, 25), 2)]
    assert len(surveyed) == 3


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.integers(),
            st.decimals(-(10**20), 10**20, places=9),
            st.text(st.characters(codec="utf-8", exclude_characters="\0")).map("x{}".format),
            st.dates(),
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t|"),
)
def test_what_python_writes_reads_back(tmp_path_factory, rows, delimiter):
    folder, text = tmp_path_factory.mktemp("written"), io.StringIO()
    rows = [(i % 10**38, n, t, d) for i, n, t, d in rows]
    csv.writer(text, delimiter=delimiter).writerows(["intd", *((i, f"{n:f}", t, d) for i, n, t, d in rows)])
    (folder / "t.csv").write_bytes(text.getvalue().encode())
    (folder / "t.jsonl").write_text(
        "".join(f'{{"i":{i},"n":{n:f},"t":{json.dumps(t)},"d":"{d}"}}\n' for i, n, t, d in rows)
    )
    assert table(folder / "t.csv")[1] == table(folder / "t.jsonl")[1] == rows
