"""A table gives the same values however it was saved, or a message that gives the location and the cause."""

import csv
import gzip
import socket
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.helpers import (
    get_error_message,
    load_test_dataset,
    make_demand_table,
    make_house_table,
    make_plant_table,
    read_test_rows,
)

SAMPLES = {
    "classification": (make_plant_table(), {"target": "species"}),
    "regression": (make_house_table(), {"target": "price"}),
    "series": (make_demand_table(), {"target": "load", "date": "day", "window": 3}),
    "single column": (make_demand_table()[["load"]], {"target": "load", "window": 3}),
}


def format_csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def write_workbook(frame, path, **options):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        pd.DataFrame({"About": ["Measured in May"]}).to_excel(writer, sheet_name="notes", index=False)
        frame.to_excel(writer, sheet_name="data", index=False, **options)


def format_thousands(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


TEXT_DIALECTS = {
    "plain": format_csv,
    "tabs": lambda frame: format_csv(frame, sep="\t"),
    "bars": lambda frame: format_csv(frame, sep="|"),
    "whitespace": lambda frame: format_csv(frame, sep=" ", na_rep="NA").replace(" ", "   "),
    "whitespace and decimal commas": lambda frame: format_csv(frame, sep=" ", na_rep="NA", decimal=","),
    "decimal commas": lambda frame: format_csv(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: format_csv(frame, decimal=","),
    "thousands": lambda frame: format_csv(frame, sep=";", float_format=format_thousands),
    "byte-order mark": lambda frame: format_csv(frame).encode("utf-8-sig"),
    "utf-16": lambda frame: format_csv(frame, sep="\t").encode("utf-16"),
    "utf-16 unmarked": lambda frame: format_csv(frame).encode("utf-16-le"),
    "windows": lambda frame: format_csv(frame, sep=";", decimal=",", lineterminator="\r\n").encode("cp1252"),
    "old mac": lambda frame: format_csv(frame, lineterminator="\r"),
    "separate accents": lambda frame: unicodedata.normalize("NFD", format_csv(frame)),
    "title": lambda frame: "Survey, spring 2024\n\nExported by Ann\n" + format_csv(frame),
    "title over whitespace": lambda frame: (
        "Survey, spring 2024\n\n" + format_csv(frame, sep=" ", na_rep="NA")
    ),
    "comment header": lambda frame: "# made by a script\n# " + format_csv(frame),
    "blank rows": lambda frame: "\n" + format_csv(frame).replace("\n", "\n\n  \n", 5) + "\n\n",
    "stray spaces": lambda frame: format_csv(frame).replace(",", " , ").replace("\n", " \n"),
    "capitals": lambda frame: format_csv(frame.rename(columns=str.upper)),
    "all quoted": lambda frame: format_csv(frame, quoting=csv.QUOTE_ALL),
    "single quotes": lambda frame: format_csv(frame, quoting=csv.QUOTE_ALL, quotechar="'"),
    "space before quotes": lambda frame: format_csv(frame, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "spaces and tabs": lambda frame: (
        format_csv(frame, sep=" ", na_rep="NA").replace(' "', '\t"').replace("0 ", "0\t ")
    ),
    "exponents": lambda frame: format_csv(frame, float_format="%.12E"),
    "minus sign": lambda frame: format_csv(frame).replace(",-", ",−"),
    "row names": lambda frame: format_csv(frame, index=True),
    "R": lambda frame: format_csv(frame, sep=" ", index=True, index_label=False, na_rep="NA"),
    "empty edges": lambda frame: format_csv(frame).replace("\n", ",,\n") + ",,,\n",
}
BINARY_FORMATS = {
    "xlsx": write_workbook,
    "xlsx with a margin": lambda frame, path: write_workbook(frame, path, startrow=2, startcol=1),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def write_file(content, path):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("dialect", [*TEXT_DIALECTS, *BINARY_FORMATS])
@pytest.mark.parametrize("sample", SAMPLES)
def test_every_dialect_gives_the_values_of_the_dataframe(tmp_path, sample, dialect):
    frame, options = SAMPLES[sample]
    path = tmp_path / ("table.xlsx" if "xlsx" in dialect else "table.dat")
    if dialect in BINARY_FORMATS:
        BINARY_FORMATS[dialect](frame, path)
    else:
        write_file(TEXT_DIALECTS[dialect](frame), path)
    actual, expected = load_test_dataset(path, **options), load_test_dataset(frame, **options)
    assert (actual.content_hash, actual.metadata.classes) == (
        expected.content_hash,
        expected.metadata.classes,
    )
    assert np.array_equal(actual.make_folds(0, 0)[1].test.inputs, expected.make_folds(0, 0)[1].test.inputs)


def test_arrays_and_headerless_text_give_the_same_values(tmp_path):
    frame = make_house_table()
    path = write_file(format_csv(frame, header=False), tmp_path / "bare.csv")
    arrays = frame[["rooms", "slope"]].to_numpy(), frame.price.to_numpy()
    assert (
        load_test_dataset(arrays).content_hash
        == load_test_dataset(path, target=3).content_hash
        == load_test_dataset(frame, target="price").content_hash
    )
    assert "no header" in load_test_dataset(path, target=3).metadata.notes[0]


def test_a_missing_value_in_a_single_column_is_not_a_blank_line(tmp_path):
    frame = make_demand_table()[["load"]].mask(lambda values: values == values.iloc[20])
    assert (
        load_test_dataset(write_file(format_csv(frame), tmp_path / "a.csv"), window=2).content_hash
        == load_test_dataset(frame, window=2).content_hash
    )


@pytest.mark.parametrize(
    "pattern", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%Y%m%d", "%Y-%m-%d %H:%M"]
)
def test_dates_in_any_format_give_the_same_order(tmp_path, pattern):
    frame, options = SAMPLES["series"]
    path = write_file(format_csv(frame[::-1], date_format=pattern), tmp_path / "a.csv")
    assert load_test_dataset(path, **options).content_hash == load_test_dataset(frame, **options).content_hash


@pytest.mark.parametrize(
    "format_date", [lambda n: f"{n % 12 + 1}.{2000 + n // 12}", lambda n: f"{2000 + n // 4}Q{n % 4 + 1}"]
)
def test_months_and_quarters_are_dates(tmp_path, format_date):
    frame, options = SAMPLES["series"]
    path = write_file(
        format_csv(frame.assign(day=[format_date(n) for n in range(45)])[::-1]), tmp_path / "a.csv"
    )
    assert load_test_dataset(path, **options).content_hash == load_test_dataset(frame, **options).content_hash


def test_a_title_or_a_class_named_like_the_target_is_not_the_header(tmp_path):
    frame = make_plant_table().assign(species=["ham", "species", "eggs"] * 15)
    path = write_file("Species\n" + format_csv(frame, index=True), tmp_path / "a.csv")
    assert (
        load_test_dataset(path, target="species").content_hash
        == load_test_dataset(frame, target="species").content_hash
    )


def test_dates_that_could_be_ordered_two_ways_need_a_format(tmp_path):
    frame = make_demand_table(20).assign(
        day=[*pd.date_range("2024-01-01", periods=10), *pd.date_range("2024-02-01", periods=10)]
    )
    path, options = (
        write_file(format_csv(frame, date_format="%d/%m/%Y"), tmp_path / "a.csv"),
        SAMPLES["series"][1],
    )
    assert 'row 3, column "day": "02/01/2024" could have the day or the month first' in get_error_message(
        path, **options
    )
    assert (
        load_test_dataset(path, date_format="%d/%m/%Y", **options).content_hash
        == load_test_dataset(frame, **options).content_hash
    )


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)])
def test_a_mark_that_could_be_decimals_or_thousands_needs_an_option(tmp_path, cell, point, comma):
    path = write_file("x;y\n" + f"{cell};a\n{cell};b\n" * 10, tmp_path / "a.csv")
    assert f'row 2, column "x": "{cell}" could have decimals or thousands' in get_error_message(
        path, target="y"
    )
    for decimal, value in ((".", point), (",", comma)):
        assert (
            load_test_dataset(path, target="y", decimal=decimal, scale="none")
            .make_folds(0, 0)[0]
            .test.inputs[0, 0]
            == value
        )


def test_other_columns_determine_the_decimal_mark_except_for_numeric_workbook_cells(tmp_path):
    frame = pd.DataFrame({"x": [1.234] * 20, "z": "0,5", "y": ["a", "b"] * 10})
    write_workbook(frame, tmp_path / "a.xlsx")
    for path, value in (
        (write_file(format_csv(frame, sep=";"), tmp_path / "a.csv"), 1234),
        (tmp_path / "a.xlsx", 1.234),
    ):
        assert load_test_dataset(path, target="y", scale="none").make_folds(0, 0)[0].test.inputs[
            0
        ].tolist() == [value, 0.5]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3,about 2,5.5", 'row 7, column "slope": "about 2" is not a number'),
        ("3,#DIV/0!,5.5", 'row 7, column "slope": "#DIV/0!" is not a number'),
        ("3,1_0,5.5", '"1_0" is not a number'),
        ("3,2,tbd", 'row 7, column "price": "tbd" is not a number'),
        ("3,inf,5.5", 'row 7, column "slope": inf is past the limit'),
        ('3,"2,5",5.5', 'row 7, column "slope": "2,5" is not a number if the decimal mark is "."'),
        ("3,2,5,5.5", "row 7: it has 4 fields where the table has 3"),
        ("3,5.5", "row 7: it has 2 fields where the table has 3"),
        ('3,"2,5.5', "row 7: a quotation mark is not closed"),
        ('3,",5.5\n4,",6.5', "row 7: a quotation mark is not closed"),
        ("rooms,slope,price", 'row 7, column "price": "price" is not a number'),
    ],
)
def test_the_error_locates_an_invalid_row(tmp_path, line, message):
    lines = ["A title", "", *format_csv(make_house_table()).splitlines()]
    path = write_file("\n".join([*lines[:6], line, *lines[6:]]), tmp_path / "houses.csv")
    assert message in get_error_message(path, target="price")
    assert "houses.csv" in get_error_message(path, target="price")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"x,price\n", "no rows of data"),
        (b"PK\x03\x04 cut short", "as a workbook"),
        (b"PAR1 cut short", "as Parquet"),
        (bytes(range(256)) * 9, "as text"),
        (format_csv(make_house_table()) + "Total,,1\n", '"Total" is a summary'),
        (
            format_csv(make_house_table()) + f",,{make_house_table().price.sum():.2f}\n",
            "the total of the rows above",
        ),
        (format_csv(make_house_table()).replace("slope", "rooms"), '2 columns named "rooms"'),
        (format_csv(make_house_table()).replace("slope", ""), 'no heading in column "column 2"'),
        (format_csv(make_house_table()).replace("price", "prize"), 'Did you mean "prize"?'),
        (
            format_csv(make_house_table().assign(rooms=["2 kg", "3 kg", "4 kg"] * 15)),
            '"2 kg" is not a number',
        ),
    ],
    ids=lambda value: value if len(value) < 35 and isinstance(value, str) else "",
)
def test_the_error_describes_an_invalid_file(tmp_path, content, message):
    assert message in get_error_message(write_file(content, tmp_path / "a.csv"), target="price")


def test_options_override_detection(tmp_path):
    frame = make_plant_table().drop(columns="site").assign(species=["ель", "дуб", "ива"] * 15)
    path = write_file(("species:x:x:x:x\n" + format_csv(frame, sep=":")).encode("cp1251"), tmp_path / "a.txt")
    dataset = load_test_dataset(path, target="species", encoding="cp1251", separator=":", header=2)
    assert (dataset.content_hash, dataset.metadata.classes) == (
        load_test_dataset(frame, target="species").content_hash,
        ("дуб", "ель", "ива"),
    )


def test_two_sheets_with_the_target_need_the_sheet_option(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as writer:
        make_house_table(45).to_excel(writer, sheet_name="old", index=False)
        make_house_table(30).to_excel(writer, sheet_name="new", index=False)
    assert "more than one sheet" in get_error_message(path, target="price")
    assert 'Did you mean "new"?' in get_error_message(path, target="price", sheet="New")
    assert load_test_dataset(path, target="price", sheet="new").metadata.row_count == 30


def test_a_changed_file_is_reread_and_a_missing_file_is_reported(tmp_path):
    text = format_csv(make_house_table())
    before = load_test_dataset(write_file(text, tmp_path / "a [1].csv"), target="price").content_hash
    assert (
        load_test_dataset(
            write_file(text.replace("5", "6"), tmp_path / "a [1].csv"), target="price"
        ).content_hash
        != before
    )
    assert 'Did you mean "a [1].csv"?' in get_error_message(tmp_path / "a [2].csv", target="price")


def test_a_url_is_reread_and_its_credentials_are_redacted(web, caplog):
    url = f"http://ann:hunter2@{web.host}/private/a.csv.gz?token=hunter3"
    for rows in (45, 30):
        web.files["private/a.csv.gz"] = gzip.compress(
            b"A title\n" + format_csv(make_house_table(rows)).encode()
        )
        dataset = load_test_dataset(url, target="price")
        assert dataset.content_hash == load_test_dataset(make_house_table(rows), target="price").content_hash
    assert dataset.metadata.source == f"http://{web.host}/private/a.csv.gz"

    wrong_password, absent = (
        get_error_message(url.replace("ann", "bob")),
        get_error_message(url.replace("a.csv", "b.csv")),
    )
    assert "401" in wrong_password
    assert "404" in absent
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        closed = get_error_message(url.replace(web.host, f"127.0.0.1:{not_listening.getsockname()[1]}"))
    assert "hunter" not in caplog.text
    assert "hunter" not in repr(dataset.metadata) + wrong_password + absent + closed + get_error_message(
        url, target="z"
    )


CELL_TEXT = st.text("ab é,;|\t\n\"'#", max_size=8).map(lambda text: f"x{text}z")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(-1e9, 1e9).map(lambda value: round(value, 2) + 0.0), st.integers(-99, 99), CELL_TEXT
        ),
        min_size=3,
        max_size=8,
        unique_by=lambda row: " ".join(row[2].split()),
    ),
    order=st.permutations(["x", "count", "note", "y"]),
    separator=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    quote=st.sampled_from("\"'"),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "Survey, spring 2024\n\n"]),
)
def test_a_written_table_round_trips(
    tmp_path_factory, rows, order, separator, decimal, quoting, quote, newline, encoding, title
):
    frame = pd.DataFrame(rows, columns=["x", "count", "note"]).assign(y=np.arange(len(rows)) + 0.5)[order]
    if separator == " ":  # whitespace-separated text keeps no runs of whitespace, even inside quotes
        frame["note"] = frame.note.str.split().str.join(" ").astype("str")
    quoting = csv.QUOTE_ALL if quote == "'" else quoting
    text = format_csv(
        frame, sep=separator, decimal=decimal, quoting=quoting, quotechar=quote, lineterminator=newline
    )
    path = write_file((title + text).encode(encoding), tmp_path_factory.getbasetemp() / "round_trip.txt")
    actual = read_test_rows(path, target="y")
    pd.testing.assert_frame_equal(actual.raw_inputs, frame.drop(columns="y"), check_exact=True)
    assert actual.targets[:, 0].tolist() == frame.y.tolist()


@pytest.mark.parametrize("first_row", ["3,?,gas,21.5", "?,?,gas,21.5", "3,4,gas,21.5"])
def test_missing_values_and_column_numbers_in_row_1_do_not_make_it_a_header(tmp_path, first_row):
    lines = [first_row, *(f"{row % 3},{row % 7},gas,{row}.5" for row in range(20))]
    rows = read_test_rows(write_file("\n".join(lines), tmp_path / "a.csv"), target=4)
    assert rows.targets[:, 0].tolist() == [21.5, *np.arange(20) + 0.5]


def test_headerless_text_columns_are_data_if_row_1_recurs(tmp_path):
    path = write_file("'low','no'\n'high','yes'\n" * 10, tmp_path / "a.csv")
    rows = read_test_rows(path, target=2)
    assert (len(rows), rows.classes, rows.categories) == (20, ("no", "yes"), (("high", "low"),))


@pytest.mark.parametrize(
    "words", [["'s-Hertogenbosch", "boys'", "O'Neil"], ["'tis", "b", "'quoted'"], ['5"', "a", '6"']]
)
def test_apostrophes_and_inch_marks_are_not_quotes(tmp_path, words):
    text = "x,word,y\n" + "".join(f"1.5,{word},2.5\n" for word in words * 5)
    assert (
        read_test_rows(write_file(text, tmp_path / "a.csv"), target="y").raw_inputs.word.tolist() == words * 5
    )


@pytest.mark.parametrize(
    ("title", "line"),
    [
        ("", "2,5;3,5"),
        ("", "2.5\t3.5"),
        ("Test set\n", "2.5, 3.5"),
        ("Year,2024,\n", "2.5,3.5,1"),
        ("", "2.5\xa03.5"),
    ],
)
def test_the_separator_of_a_headerless_file_is_detected(tmp_path, title, line):
    rows = read_test_rows(write_file(title + f"{line}\n" * 20, tmp_path / "a.txt"), target=2)
    assert (rows.inputs[:, 0].tolist(), rows.targets[:, 0].tolist()) == ([2.5] * 20, [3.5] * 20)


def test_a_headerless_first_row_with_an_empty_cell_is_kept(tmp_path):
    path = write_file("oak,,1.5\n" + "elm,2,2.5\noak,3,3.5\n" * 5, tmp_path / "a.csv")
    assert len(read_test_rows(path, target=3)) == 11


@pytest.mark.parametrize("first_row", ["unknown,5,2", "1,2,3"])
def test_an_ambiguous_first_row_needs_the_header_option(tmp_path, first_row):
    path = write_file(first_row + "\n" + "4,5.5,6.5\n7,8.5,9.5\n" * 10, tmp_path / "a.csv")
    assert "Set header = 1 if it is, or header = 0" in get_error_message(path, target=2)
    assert len(read_test_rows(path, target=2, header=1)) == 20
    assert len(read_test_rows(path, target=2, header=0, features=3)) == 21


def test_a_numeric_column_name_is_found_in_the_header(tmp_path):
    path = write_file("2019,2020\n" + "4,5.5\n7,8.5\n" * 10, tmp_path / "a.csv")
    assert read_test_rows(path, target=2020).targets[:2, 0].tolist() == [5.5, 8.5]
    assert 'set "header"' in get_error_message(path, target="price")


@pytest.mark.parametrize("cell", ["w" * 200_000, "a, b " * 40_000 + "c", "a; b\n" * 40_000 + "c"], ids=len)
@pytest.mark.parametrize("row", [0, 44])
def test_a_long_cell_is_read_whole(tmp_path, cell, row):
    frame = make_plant_table()
    frame.loc[row, "site"] = cell
    rows = read_test_rows(write_file(format_csv(frame), tmp_path / "a.csv"), target="species")
    assert rows.raw_inputs.site.tolist() == frame.site.tolist()


def test_row_numbers_count_the_lines_of_multi_line_cells(tmp_path):
    text = 'x,note,y\n1,"first\nsecond, third, fourth",1.5\n2,b,2.5\n'
    path = write_file(text, tmp_path / "a.csv")
    assert read_test_rows(path, target="y").raw_inputs.note[0] == "first\nsecond, third, fourth"
    assert 'row 5, column "y"' in get_error_message(write_file(text + "3,c,tbd\n", path), target="y")


@pytest.mark.parametrize(("line", "message"), [("1,2,3", "it has 3 fields"), ("1", "it has 1 field ")])
def test_a_ragged_row_after_the_dialect_sample_is_located(tmp_path, line, message):
    path = write_file("x,y\n" + "10,2.5\n" * 5000 + line + "\n10,2.5\n", tmp_path / "a.csv")
    assert f"row 5002: {message}" in get_error_message(path, target="y")


def test_arff_keeps_its_declared_types(tmp_path):
    text = """% a comment
@RELATION plants
@attribute 'leaf length' numeric
@attribute plot {1, 2}
@attribute note string
@attribute day date "yyyy-MM-dd"
@attribute species {crème, 'red oak'}
@data
1.5, 2, 'a, b', 2024-01-02, 'red oak'
?, 1, c, 2024-01-01, crème
{0 3.5, 2 d, 3 2024-01-03}
"""
    path = write_file(text, tmp_path / "a.arff")
    rows = read_test_rows(path, target="species", date="day")
    expected = {
        "leaf length": [np.nan, 1.5, 3.5],
        "plot": pd.Categorical(["1", "2", "1"]),
        "note": ["c", "a, b", "d"],
    }
    pd.testing.assert_frame_equal(rows.raw_inputs.reset_index(drop=True), pd.DataFrame(expected))
    assert rows.classes == ("crème", "red oak")
    assert "as ARFF: Bad @DATA instance format in line 12" in get_error_message(
        write_file(text + "1,2\n", path)
    )
