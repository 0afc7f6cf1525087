import gzip

import pytest

from provisor.api.files import csv_files
from provisor.model.errors import InvalidInput

CLEAN = "name,price\ncafé,0.096\nb,1234.5\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        table = csv_files.read_table(tmp_path / "t.csv", required=("name", "price"))
        return [(row.text("name"), row.number("price")) for row in table]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
        "sep=;\nname;price\ncafé;0,096\nb;1.234,5\n",
        'Prices, as of May\n\n Name , PRICE,,\n"café", $0.096,,\n,,\n# gone,1\nname,price\nb,"1,234.50"\n',
        "price|note|name\n9.6E-02|x|café\n1\u202f234.5||b",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == [("café", 0.096), ("b", 1234.5)]


@pytest.mark.parametrize(
    ("rows", "first"),
    [
        ("a;1,234\nb;0,5", 1.234),
        ("a;1,234\nb;0.5", 1234),
        ("a;1.234\nb;0,5", 1234),
        ("a;N/A", None),
        ("a", None),
    ],
)
def test_a_doubtful_number_is_read_as_its_column_is_written(read, rows, first):
    assert read(f"name;price\n{rows}")[0] == ("a", first)


def test_three_decimals_before_an_exponent_are_not_thousands(read):
    assert read("name;price\na;5.672E+00\nb;5,504E+01") == [("a", 5.672), ("b", 55.04)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name;price\na;1,234", "line 2: price: '1,234' could have a decimal mark or a thousands separator"),
        ("name,price\na,0,096", "line 2: it has 3 values, and the header has 2"),
        ("name,price\na,1e999", "line 2: price: '1e999' is not a number"),
        ("name,price\na,€1", "line 2: price: '€1' is not a number"),
        ("name,cost\na,1", "it has no column 'price'"),
        ("name,price,Price\na,1,2", "two columns are named 'price'"),
        ('name,price\n"a,1\nb,2\n', "it is not valid CSV"),
        ("\n", "it is empty"),
        (b"PK\x03\x04", "it is a workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "it cannot be read"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(read, content, message):
    with pytest.raises(InvalidInput, match=f"t.csv: {message}"):
        read(content)


def test_a_small_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(csv_files, "MOST_BYTES", 2**20)
    with pytest.raises(InvalidInput, match="it is over 1 MiB"):
        read(gzip.compress(b"0" * 2**21))
