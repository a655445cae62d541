import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netlink as nl
from netlink.coders.tables import TableEncoder
from netlink.data.csv_files import read_csv

HEADER = ["kind", "Body mass", "length", "place", "tame"]
ROWS = [
    ["cat", "3750", "39.1", "New York", "True"],
    ["dog", "950", "0.125", "Zürich, CH", "False"],
    ["cat", "NA", "1234.5", "NA", "True"],
    ["dog", "12000", "-4.25", "New York", "False"],
]


def written(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def respelled(spell):
    """The rows with their two columns of numbers written another way."""
    return [HEADER] + [[a, *(n if n == "NA" else spell(float(n)) for n in (b, c)), d, e] for a, b, c, d, e in ROWS]


def european(number):
    return f"{number:,.10g}".translate(str.maketrans(",.", ".,"))


CLEAN = written([HEADER, *ROWS])
SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": written([HEADER, *ROWS], "\t"),
    "bars": written([HEADER, *ROWS], "|"),
    "all quoted": written([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "decimal commas": written(respelled(lambda n: f"{n:.10g}".replace(".", ",")), ";"),
    "quoted decimal commas": written(respelled(lambda n: f"{n:.10g}".replace(".", ","))),
    "thousands points": written(respelled(european), ";"),
    "thousands points and tabs": written(respelled(european), "\t"),
    "thousands commas": written(respelled(lambda n: f"{n:,.10g}")),
    "thousands spaces": written(respelled(lambda n: european(n).replace(".", "\u202f")), ";"),
    "currency": written(respelled(lambda n: f"${n:,.10g}" if n > 0 else f"(${-n:g})")),
    "blank rows": "\n" + written([HEADER, [], ROWS[0], [""] * 5, *ROWS[1:], [" "], [""] * 5]),
    "title": "Pets by kind, length and place\n\n" + CLEAN,
    "padded title that is a column's name": "Kind,,,,\n,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + written([HEADER, *ROWS], ";"),
    "stray spaces": written([[f" {cell}  " for cell in row] for row in (HEADER, *ROWS)]),
    "letter case": written([[name.upper().replace(" ", "_") for name in HEADER], *ROWS]).replace("True", "TRUE"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows only": written([HEADER, *([*row, ""] for row in ROWS)]),
    "totals": CLEAN + "Total,16700,1269.475,,\n",
    "footnote": CLEAN + "\nSource: the vet\n",
    "header again": written([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "columns reversed": written([row[::-1] for row in (HEADER, *ROWS)]),
}


def table_in(folder, text, expected=("kind",)):
    (folder / "pets.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_csv(folder / "pets.csv", expected)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, form):
    table = table_in(tmp_path, SAVED[form])
    assert len(table.source) == 5
    assert table.labels("kind").tolist() == ["cat", "dog", "cat", "dog"]
    assert table.labels("tame").tolist() == [True, False, True, False]
    np.testing.assert_array_equal(table.numbers("body mass")[table.rows], [3750, 950, np.nan, 12000])
    np.testing.assert_array_equal(table.numbers("length")[table.rows], [39.1, 0.125, 1234.5, -4.25])
    clean = table_in(tmp_path, CLEAN)
    np.testing.assert_array_equal(TableEncoder().fitted(table)(table), TableEncoder().fitted(clean)(clean))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("kind,mass\n", "no rows"),
        ("kind,mass\nchat,é\n".encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("kind,mass,mass\na,1,2\n", "Two columns .* 'mass'"),
        ("kind,Mass,MASS\na,1,2\n", "'Mass' or 'MASS'"),
        ("Title\nkind,mass\na,1\nb,2,5\n", "Line 4 .* 3 cells, but the header has 2"),
        ("kind,mass\na,1,5\nb,2,5\n", "Line 2 .* 3 cells"),
        ('kind\tmass\n"Hi\t1\nb\t2\nsay "no" now\t3\n', "Line 2 .* quote"),
        ('kind,mass\na,1\n"b,2\nc,3\n', "Line 3 .* quote"),
        ("kind;mass\na;3.750\nb;950\n", "'3.750' .* may be 3.750 or 3750"),
        ('kind,mass\na,"3,750"\nb,950\n', "'3,750' .* may be 3750 or 3.750"),
        ("kind,mass\na,1\nb,inf\n", "Row 2 .* inf"),
        ("kind,mass\na,1\nb,about 2\n", "Row 2 .* 'about 2' in the column 'mass'"),
        ("Title\n\nkind;mast\na;1\n", "no column 'mass' .* Did you mean 'mast'"),
        ("Title\nkinds\tmast\na, b, c\t1\nd\t2\n", "no column 'kind' .* Did you mean 'kinds'"),
        ("1,2\n3,4\n", "no column 'kind'"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, text, message):
    with pytest.raises(nl.DataError, match=message):
        table_in(tmp_path, text, ["kind", "mass"]).numbers("mass")


def test_a_row_of_gaps_is_a_row_and_none_is_a_class(tmp_path):
    table = table_in(tmp_path, "kind,a,b\nNone,1,?\nNA,NA,NA\n,,\ncat,2,3\n")
    assert table.rows.tolist() == [0, 1, 3]
    assert table[[0, 2]].labels("kind").tolist() == ["None", "cat"]
    np.testing.assert_array_equal(table.numbers("b")[table.rows], [np.nan, np.nan, 3])


def test_a_compressed_file_and_a_file_of_one_column(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"Masses, in grams\nmass\n1.5\n2\n"))
    assert read_csv(tmp_path / "a.csv.gz", ["mass"]).numbers("mass").tolist() == [1.5, 2]


WORDS = st.text('abcé ,;|"\t\n漢', min_size=1, max_size=6).map(lambda text: f"w{text}z")
NUMBERS = st.one_of(st.none(), st.integers(-(10**8), 10**8).map(lambda n: n / 100))


@settings(derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(WORDS, NUMBERS, NUMBERS), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    grouped=st.booleans(),
    title=st.sampled_from(["", "\ufeff", "A title; with, marks\n", "Exported:,today\n\n"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_any_table_is_read_back(tmp_path_factory, rows, separator, mark, grouped, title, line_end):
    def spell(number):
        text = "" if number is None else f"{number:{',' * grouped}.2f}"
        return text if mark == "." else text.translate(str.maketrans(",.", ".,"))

    rows = [*rows, ("last", 1.5, 2.5)]
    text = title + written([["kind", "a", "b"], *([word, spell(a), spell(b)] for word, a, b in rows)], separator)
    table = table_in(tmp_path_factory.mktemp("csv"), text.replace("\n", line_end))
    assert table.plain("kind").tolist() == [row[0] for row in rows]
    for position, name in enumerate("ab", 1):
        expected = np.array([row[position] for row in rows], float)
        np.testing.assert_allclose(table.numbers(name)[table.rows], expected, rtol=1e-14)


SCRAPS = st.sampled_from([*(bytes([byte]) for byte in b',;\t"\n\r .0-e%\0\xff'), b"NA", b"kind", b"1e999", b"9" * 30])


@settings(derandomize=True, deadline=None, database=None)
@given(
    form=st.sampled_from(sorted(SAVED)),
    edits=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 40), SCRAPS), min_size=1, max_size=5),
)
def test_a_damaged_file_gives_finite_numbers_or_a_data_error(tmp_path_factory, form, edits):
    content = SAVED[form].encode()
    for start, length, scrap in edits:
        content = content[:start] + scrap + content[start + length :]
    try:
        table = table_in(tmp_path_factory.mktemp("csv"), content)
        encoded = TableEncoder(target="kind").fitted(table)(table)
        labels = table[~table.cells("kind").gaps[table.rows]].labels("kind")
    except nl.DataError:
        return
    assert np.isfinite(encoded).all()
    assert len(labels) <= len(encoded) == len(table)
