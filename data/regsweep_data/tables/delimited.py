"""Parse delimited and whitespace-separated text with Arrow's CSV reader."""

import re
import unicodedata
from itertools import product
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
lazy import chardet

from regsweep_data import limits
from regsweep_data.dataset import DataError
from regsweep_data.tables.grid import Grid
from regsweep_data.tables.numbers import find_decimal_marks, is_quantity
from regsweep_data.tables.table import normalize_name

# Given every encoding, the detector misidentifies many short Windows-1252 tables.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
SEPARATORS = ",;\t| "  # a space stands for any run of spaces and tabs
UNIT_SEPARATOR = "\x1f"  # splits nothing in a single column, and replaces a separator that is not ASCII
BLOCK_BYTES = 1 << 22  # also the longest row that is certain to parse


def convert_to_utf8(name: str, content: bytes, encoding: str | None) -> bytes:
    """Return the text as NFC-normalized UTF-8 with Unix line endings."""
    if encoding or not content.isascii():
        if not encoding:
            result = chardet.detect(content, max_bytes=len(content), include_encodings=ENCODINGS)
            encoding = result["encoding"]
        try:
            content = unicodedata.normalize("NFC", content.decode(encoding or "").lstrip("\ufeff")).encode()
        except UnicodeError, LookupError:
            raise DataError(f'cannot read {name} as text. If it is a text table, set "encoding".') from None
    for old, new in ((b"\0", b""), (b"\r\n", b"\n"), (b"\r", b"\n")):
        content = content.replace(old, new) if old[:1] in content else content
    return content


def parse_text(name: str, content: bytes, separator: str | None, known_name: str) -> Grid:
    """Parse UTF-8 text. `known_name` is a column name that the header is expected to contain."""
    if comments := re.match(rb"(?:#.*\n)+", content):  # scientific programs write the header as a comment
        content = re.sub(rb"(?m)^#+[ \t]*(?=\w)", b"", comments[0]) + content[comments.end() :]
    if separator and not separator.isascii():
        content, separator = content.replace(separator.encode(), UNIT_SEPARATOR.encode()), UNIT_SEPARATOR
    try:
        separator, quote, width = _detect_dialect(content, separator, known_name)
        if width == 1:  # writers quote a missing value there, to tell it from a blank line
            content = re.sub(rb'(?m)^""$', b"NA", content)
        content = _remove_padding(content, separator, quote)
        blocks = np.array_split(np.frombuffer(content, np.uint8)[:-1], len(content) // 2**18 + 1)
        line_count = 1 + sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)
        limits.check_limit(line_count - 1, limits.MAX_ROWS, f"rows in {name}")
        long_rows = [(width, "")]
        while long_rows:  # a second pass keeps rows that are longer than the sample's, to report them
            width = max(long_rows)[0]
            limits.check_limit(line_count * width, limits.MAX_VALUES, f"cells in {name}")
            cells, long_rows = _read_cells(content, separator, quote, width)
    except pa.ArrowInvalid as error:
        causes = f"a quotation mark is not closed, or a row is longer than {BLOCK_BYTES:,} bytes"
        raise DataError(f"cannot read {name}: {causes} ({error!s:.80}).") from None

    numbers, columns = np.arange(1, len(cells) + 1), cells.columns
    if len(cells) < line_count:
        breaks = sum(pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in columns)
        numbers, lines = numbers + np.cumsum(breaks) - breaks, content.decode().split("\n")
        rows = np.flatnonzero(breaks)
        for number, record in zip(numbers[rows], cells.take(rows).to_pylist(), strict=True):
            if _has_stray_quote(lines, number, list(record.values()), separator, quote):
                raise DataError(f"cannot read {name}, row {number:,}: a quotation mark is not closed.")
    if b" " in content or (separator != "\t" and b"\t" in content) or not content.isascii():
        columns = list(map(pc.utf8_trim_whitespace, columns))
    return Grid(name, columns, numbers, separator)


def _remove_padding(content: bytes, separator: str, quote: str) -> bytes:
    """Remove spaces that Arrow would take for empty fields, or that would hide an opening quote."""
    if separator == " ":
        return "\n".join(" ".join(line.split()) for line in content.decode().split("\n")).encode()
    if quote.encode() not in content or f" {quote}".encode() not in content:
        return content
    quoted_field = f"(?<![^{re.escape(separator)}\n]) *+((?:{quote}[^{quote}]*+{quote})++)"
    return re.sub(quoted_field.encode(), rb"\1", content)


def _read_cells(
    content: bytes, separator: str, quote: str, width: int
) -> tuple[pa.Table, list[tuple[int, str]]]:
    """Return the rows of at most `width` fields, and the field count and text of each longer row."""
    long_rows, is_quoted = [], quote.encode() in content

    def skip_row(row: csv.InvalidRow) -> str:
        long_rows.append((row.actual_columns, row.text))
        return "skip"

    read = csv.ReadOptions(column_names=list(map(str, range(width))), block_size=BLOCK_BYTES)
    parse = csv.ParseOptions(
        delimiter=separator,
        quote_char=is_quoted and quote,
        newlines_in_values=is_quoted,
        ignore_empty_lines=False,
        pad_short_rows=True,
        invalid_row_handler=skip_row,
    )
    convert = csv.ConvertOptions(check_utf8=False, default_column_type=pa.string())
    return csv.read_csv(pa.BufferReader(content or b"\n"), read, parse, convert), long_rows


def _has_stray_quote(
    lines: list[str], number: int, fields: list[str | None], separator: str, quote: str
) -> bool:
    """Return whether a multi-line record is malformed, or is whole rows between two ditto marks."""
    cells = [cell for cell in fields if cell and "\n" in cell]
    lines = lines[number - 1 : number + sum(cell.count("\n") for cell in cells)]
    is_tabular = all(line.count(separator) == len(fields) - 1 for line in lines)
    is_closed = all(quote + cell.replace(quote, 2 * quote) + quote in "\n".join(lines) for cell in cells)
    return not is_closed or (is_tabular and any(cell[0] in (separator, "\n") for cell in cells))


def _detect_dialect(content: bytes, separator: str | None, known_name: str) -> tuple[str, str, int]:
    """Return the separator and quote that parse the first lines best, and the widest row's field count."""
    line_limit = min(max(content.count(b"\n", 0, 100_000), 20), 400)
    sample = b"\n".join(content[:BLOCK_BYTES].split(b"\n", line_limit)[:line_limit]).decode(errors="ignore")
    known_name = "" if is_quantity(known_name) else known_name  # a number could be in any row
    last_line, scores = sample.rstrip().rpartition("\n")[2], {}
    excluded = "," * _has_decimal_commas(sample) + " " * (not re.search(r"[^,;|\s]\s+[^,;|\s]", last_line))
    delimiters = separator or [each for each in SEPARATORS if each not in excluded]
    for delimiter, quote in product(delimiters, "\"'"):
        in_field = f"[^{re.escape(delimiter)}\t\n]"
        quoted_field = f"(?<!{in_field}) ?{quote}[^{quote}\n]*{quote} ?(?!{in_field})"
        quoted_count = len(re.findall(quoted_field, sample))
        if quote == delimiter or (quote == "'" and not quoted_count):
            continue
        unsplit, split = _read_cells(_remove_padding(sample.encode(), delimiter, quote), delimiter, quote, 1)
        row_count = len(split) + sum(bool(cell.strip()) for cell in unsplit[0].to_pylist())
        # A title's separators do not count, nor do the spaces in a few cells of a single column.
        if not split or (2 * len(split) <= row_count and (delimiter == " " or delimiter not in last_line)):
            continue
        widths = [count for count, _ in split]
        width = mode(widths[len(widths) // 2 :])
        rows = [[cell.strip(f" {quote}") for cell in row.split(delimiter)] for _, row in split]
        header_cells = (cell for row in rows[: len(rows) // 2 + 1] if len(row) >= width - 1 for cell in row)
        is_named = bool(known_name) and known_name in map(normalize_name, header_cells)
        consistency = widths.count(width) / row_count
        numeric_share = np.mean([bool(find_decimal_marks(cell)) for cell in rows[-1][:100]])
        evidence = (is_named, consistency > 0.9, numeric_share > 0, consistency)
        tie_breakers = (delimiter != " ", row_count, quoted_count, numeric_share)
        scores[delimiter, quote, max(widths)] = (evidence, tie_breakers)
    single_column = (separator or UNIT_SEPARATOR, "'" if re.fullmatch("'.*'", last_line) else '"', 1)
    return max(scores, key=scores.__getitem__, default=single_column)


def _has_decimal_commas(text: str) -> bool:
    """Return whether commas start below a header that has none, and each is inside its own number."""
    lines = [line for line in text.split("\n") if line.strip()]
    first = next((index for index, line in enumerate(lines) if re.search(r"\d,\d", line)), 0)
    fields = (field for line in lines[first:] for field in line.split() if "," in field)
    return first > 0 and "," not in lines[first - 1] and all("," in find_decimal_marks(f) for f in fields)
