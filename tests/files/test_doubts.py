"""What the text reader refuses to guess, and that each hint leads out."""

import gzip
import io
import re
import subprocess
import sys
import zipfile
from datetime import date
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
from pyarrow import feather, orc
from support.formats.text import table

from pgmoor.errors import SqlError

# The file, the line and the value in doubt, and its last row under each option that the hint offers.
DOUBTS = [
    (
        "a,d\nx,\ny,01/02/2024\n",
        3,
        "01/02/2024",
        {
            "DATE_FORMAT = 'DD/MM/YYYY'": ("y", date(2024, 2, 1)),
            "DATE_FORMAT = 'MM/DD/YYYY'": ("y", date(2024, 1, 2)),
            "TEXT_COLUMNS = 'd'": ("y", "01/02/2024"),
        },
    ),
    (
        "a,d\ny,25.03.24\n",
        2,
        "25.03.24",
        {"DATE_FORMAT = 'DD.MM.YY'": ("y", date(2024, 3, 25)), "TEXT_COLUMNS = 'd'": ("y", "25.03.24")},
    ),
    (
        'a,"it\'s, ok"\nx,25/03/2024\ny,03/25/2024\n',
        3,
        "03/25/2024",
        {"TEXT_COLUMNS = 'it''s, ok'": ("y", "03/25/2024")},
    ),
    (
        "a;n\nx;1.234\n",
        2,
        "1.234",
        {
            "DECIMAL_SEPARATOR = '.'": ("x", Decimal("1.234")),
            "DECIMAL_SEPARATOR = ','": ("x", 1234),
            "TEXT_COLUMNS = 'n'": ("x", "1.234"),
        },
    ),
    (
        'a,n\nx,"1,2"\n',
        2,
        "1,2",
        {
            "DECIMAL_SEPARATOR = '.'": ("x", "1,2"),
            "DECIMAL_SEPARATOR = ','": ("x", Decimal("1.2")),
            "TEXT_COLUMNS = 'n'": ("x", "1,2"),
        },
    ),
    (
        'a,n\n0.5,"101,205"\n',
        2,
        "101,205",
        {"DECIMAL_SEPARATOR = '.'": (0.5, 101205), "TEXT_COLUMNS = 'n'": (0.5, "101,205")},
    ),
    ("a,b\n1,2\n2,3\nTOTAL,9\n", 4, "TOTAL", {"SKIP_TOTALS = true": (2, 3), "SKIP_TOTALS = false": ("TOTAL", 9)}),
    (
        "a,b,c\nx,y,3\n,Sum:,3\n",
        3,
        "Sum:",
        {"SKIP_TOTALS = true": ("x", "y", 3), "SKIP_TOTALS = false": (None, "Sum:", 3)},
    ),
    ("a,b\nTotal,5\nx,2\ny,3\n", 2, "Total", {"SKIP_TOTALS = true": ("y", 3), "SKIP_TOTALS = false": ("y", 3)}),
    (
        "a,b\nx,2\ny,3\nEast total,5\n",
        4,
        "East total",
        {"SKIP_TOTALS = true": ("y", 3), "SKIP_TOTALS = false": ("East total", 5)},
    ),
    ("a,b\nx,2\ny,3\nAll,5\n", 4, "All", {"SKIP_TOTALS = true": ("y", 3), "SKIP_TOTALS = false": ("All", 5)}),
    ("a,b\nx,2\ny,3\n,5\n\n", 4, ",5", {"SKIP_TOTALS = true": ("y", 3), "SKIP_TOTALS = false": (None, 5)}),
    (
        "a,b\n-,---\nx,y\n",
        2,
        "dashes",
        {"HEADER_ROWS = 2": ("x", "y"), "HEADER_ROWS = 1": ("x", "y"), "SKIP = 1": ("x", "y")},
    ),
    ("a,b\nx,1\n#to do, later\n", 3, "#to do", {"COMMENT = '#'": ("x", 1), "COMMENT = ''": ("#to do", " later")}),
    ("1,x\n2,y\n", 1, '"1"', {"HEADER = true": (2, "y"), "HEADER = false": (2, "y")}),
    ("a,b;c\nx,y;z\n", 1, "a,b;c", {"DELIMITER = ','": ("x", "y;z"), "DELIMITER = ';'": ("x,y", "z")}),
    ("a,b\n1,2\n3\n", 3, '"3"', {"PAD_ROWS = true": (3, None)}),
    ("a,b\n-,kg\nx,1\n", 2, "kg", {"HEADER_ROWS = 2": ("x", 1), "HEADER_ROWS = 1": ("x", "1"), "SKIP = 1": ("x", 1)}),
    ("k,v\nl,w\n\na,b\nx,1\n", 4, '"a"', {"SKIP = 3": ("x", 1), "HEADER_ROWS = 1": ("x", "1")}),
    ("# one, two\na,b\nx,y\n", 1, "# one", {"COMMENT = '#'": ("x", "y"), "COMMENT = ''": ("x", "y")}),
    ("a,b\n1,x\n# one, two\n", 3, "comment", {"COMMENT = '#'": (1, "x"), "COMMENT = ''": ("# one", " two")}),
    (
        "a,b\n1,x\nSource: the shop,\n",
        3,
        "Source",
        {"COMMENT = 'Source:'": (1, "x"), "COMMENT = ''": ("Source: the shop", None)},
    ),
    ("a,b\n1,x\n// end\n", 3, "// end", {"COMMENT = '//'": (1, "x")}),
    ('a\tb\n1\t"x\n2\ty"\n', 2, '"x', {"QUOTE = ''": (2, 'y"'), "QUOTE = '\"'": (1, "x\n2\ty")}),
    ('a,b\n1,"x\\"y"\n', 2, '"x', {"QUOTE = ''": (1, '"x\\"y"'), "ESCAPE = '\\'": (1, 'x"y')}),
    ("a,b\n1,€\n".encode("cp1252"), 2, "utf-8", {"ENCODING = 'windows-1252'": (1, "€")}),
    ("a,b\n1,€\n".encode("utf-16"), 1, "utf-8", {"ENCODING = 'utf-16'": (1, "€")}),
    ("a,b\n1,é\n".encode("utf-16-le"), 2, "utf-8", {"ENCODING = 'utf-16-le'": (1, "é")}),
    (gzip.compress(b"a,b\n1,2\n"), None, "gzip", {"COMPRESSION = gzip": (1, 2)}),
]


@pytest.mark.parametrize(("content", "line", "value", "endings"), DOUBTS, ids=lambda value: str(value)[:12])
def test_a_doubt_names_the_line_the_value_and_options_that_work(read, content, line, value, endings):
    with pytest.raises(SqlError) as caught:
        read(content)
    assert value in caught.value.message and (not line or f"line {line} of" in caught.value.message)
    assert re.findall(r"[A-Z_]+ = (?:'(?:[^']|'')*'|true|false|gzip|\d+)", caught.value.hint) == [*endings]
    for option, last in endings.items():
        name, _, text = option.partition(" = ")
        given = text.removeprefix("'").removesuffix("'").replace("''", "'")
        assert read(content, **{name.lower(): given})[1][-1] == last


def test_rows_that_only_look_like_totals_labels_or_lists_are_data(read):
    assert len(read("firm,staff\nShell,7\nTotal,9\nTotal Recall,2\nBP,5\n")[1]) == 4
    assert read("name,age\nAnn,unknown\nBo,5\n")[1] == [("Ann", "unknown"), ("Bo", "5")]
    assert read('a,n\nx,"1,234,567"\ny,"101,205"\n')[1] == [("x", 1234567), ("y", 101205)]
    assert read("ip;n\n192.168.100.200;0,5\n")[1] == [("192.168.100.200", Decimal("0.5"))]


@pytest.mark.parametrize(
    ("rows", "is_data"),
    [
        ("Shell,NL,300\nBP,UK,200\nTotal,FR,380", True),
        ("Shell,NL,300\nBP,UK,200\nTotal,,180", True),
        ("avg,1,10\nmax,9,20\nsum,2,7", True),
        ("x,1,2\ny,1,3\n,1,4", True),
        ("Shell,NL,300\nBP,UK,200\nTotal,EUR,499", False),  # rounded
        ("Shell,NL,300\nBP,UK,200\nTotal,All,380", False),  # distinct
        ("x,NL,0.5\ny,UK,0.7\nTotal,,0.6", False),  # an average
        ("x,$3,7\ny,$4,9\nTotal,$7,8", False),
        ("x,NL,3\ny,UK,-2\nz,FR,9\nTotal,,10", False),
    ],
)
def test_a_last_row_called_total_is_data_if_it_is_too_small_to_be_one(read, rows, is_data):
    if is_data:
        assert len(read(f"a,b,c\n{rows}\n")[1]) == 3
    else:
        with pytest.raises(SqlError, match="the total of other rows"):
            read(f"a,b,c\n{rows}\n")


def test_what_programs_add_is_no_row_and_what_they_quote_is_one(read):
    assert read("a\n1\n2\n(2 rows)\n")[1] == [(1,), (2,)]
    assert read("a|b\r\n1|x\r\n\r\n(1 rows affected)\r\n")[1] == [(1, "x")]
    assert read("a\nx\n(1 row)\n", comment="")[1] == [("x",), ("(1 row)",)]
    assert read("a,b,c\nx,y,z\na,b,c\nu,v,w\n")[1] == [("x", "y", "z"), ("u", "v", "w")]
    assert read('n\n1\n""\n\n3\n')[1] == [(1,), (None,), (3,)]
    assert read("a,b\r\n\ufeffx,1\ny,2\n")[1] == [("\ufeffx", 1), ("y", 2)]


@pytest.mark.parametrize("values", [["Doe; John", "Roe; Jane"], ["a", "b", "c", "d", "e|f", "e|g"], ["a, b", "c, d"]])
def test_one_column_is_not_split_at_what_its_values_hold(read, values):
    content = "\n".join(["Full name", *values])
    with pytest.raises(SqlError, match="may be a title or the header") as caught:
        read(content)
    assert "only one column, set DELIMITER" in caught.value.hint
    assert read(content, delimiter="^") == (["full name"], [(value,) for value in values])


def test_a_delimiter_that_comes_and_goes_is_text(read):
    assert read("url\na\nb;c\nd\ne;f\n") == (["url"], [("a",), ("b;c",), ("d",), ("e;f",)])
    assert read("My shop\nname;n\nx;1\n") == (["name", "n"], [("x", 1)])


def test_mysqls_escape_goes_with_its_null(read):
    content = 'n,s\n1,"a\\"b"\n\\N,\\N\n3,\n\\N,"\n"\n'
    assert read(content, escape="\\", null="\\N")[1] == [(1, 'a"b'), (None, None), (3, ""), (None, "\n")]


def test_a_files_suffix_alone_neither_adds_nor_drops_rows(tmp_path):
    for name, content in {
        "a.csv": "n,m\n1,1\n",
        "a.csv.1": "n,m\n2,2\n",
        "b.txt": "n\n3\n",
        "a.csv.md5": "n,m\n",
    }.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "run.sh").write_text("echo\n")
    assert table(tmp_path)[1] == [(1, 1), (2, 2), (3, None)]
    for name, content, words in (
        ("notes.txt", "Notes\nAsk Ann\n", "not belong"),
        ("c.out", "n,m\n4,4\n", "may belong"),
    ):
        (tmp_path / name).write_text(content)
        with pytest.raises(SqlError, match=f"{name}.* {words}"):
            table(tmp_path)
        assert table(tmp_path / "*.csv")[1] == [(1, 1)]
        (tmp_path / name).unlink()


def test_an_option_that_does_not_fit_is_no_silent_misreading(read):
    with pytest.raises(SqlError, match="'utf-16-be'"):
        read("a,b\n1,2\n".encode("utf-16-be"), encoding="utf-16")
    with pytest.raises(SqlError, match="'DD-MM-YY'"):
        read("d\n28-05-15\n", date_format="MM/DD/YY")
    assert read("d\n28-05-15\n", date_format="DD-MM-YY")[1] == [(date(2015, 5, 28),)]


def test_text_without_a_suffix_needs_its_format(tmp_path):
    for number in "01":
        (tmp_path / f"000{number}_part_00").write_text(f"n\n{number}\n")
    with pytest.raises(SqlError, match="FORMAT = csv"):
        table(tmp_path)
    assert table(tmp_path, format="csv")[1] == [(0,), (1,)]


def zipped(name):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(name, "a\n1\n")

    return write


ONE = pa.table({"a": [1]})
SCHEMA = {"type": "record", "name": "r", "fields": [{"name": "a", "type": "int"}]}
FOREIGN = {
    "xlsx": ("Excel", zipped("[Content_Types].xml")),
    "zip": ("zip", zipped("a.csv")),
    "orc": ("ORC", lambda file: orc.write_table(ONE, file)),
    "avro": ("Avro", lambda file: fastavro.writer(file, SCHEMA, [{"a": 1}])),
    "feather": ("Arrow", lambda file: feather.write_feather(ONE, file)),
    "xml": ("XML", lambda file: file.write(b'<?xml version="1.0"?><a>1</a>')),
}


@pytest.mark.parametrize("suffix", FOREIGN)
def test_other_formats_are_named_for_what_they_are(tmp_path, suffix):
    what, write = FOREIGN[suffix]
    write(content := io.BytesIO())
    for number, name in enumerate([f"t.{suffix}", "000000_0", "t.csv", "t.json"]):
        path = tmp_path / str(number) / name
        path.parent.mkdir()
        path.write_bytes(content.getvalue())
        for location in (path, path.parent):
            with pytest.raises(SqlError, match=f'" is an? {what}') as caught:
                table(location)
            assert caught.value.sqlstate == "0A000"


def test_the_table_itself_needs_no_duckdb():
    code = "import sys, pgmoor.lake.text.table; sys.exit('duckdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
