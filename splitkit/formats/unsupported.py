"""Detection of unsupported file formats by their signatures, so that they are reported instead of parsed as CSV."""

import re

from splitkit.config.options import ReadOptions
from splitkit.errors import InvalidInputError
from splitkit.formats.input_files import InputFile


def _format_pandas_hint(read_call: str) -> str:
    return f"Convert it in Python: pandas.{read_call}.to_parquet('data.parquet')"


# Each format is a pair of its description and a hint on how to convert it.
_EXCEL = ("an Excel workbook", _format_pandas_hint("read_excel(FILE)"))
ENCRYPTED_PARQUET = ("encrypted Parquet", "Read it with its keys, and rewrite it without encryption.")
_ZIP_MAGIC = rb"PK(\x03\x04|\x05\x06)"
# A magic number of only letters could be a CSV column name, so its pattern includes the bytes that follow it.
_BINARY_SIGNATURES = frozendict(
    {
        _ZIP_MAGIC + rb".{26}(\[Content_Types\]|_rels/|xl/|docProps/)": _EXCEL,
        _ZIP_MAGIC + rb".*opendocument\.spreadsheet": ("an OpenDocument spreadsheet", "Save the sheet as CSV."),
        _ZIP_MAGIC + rb".{26}[ -~]+\.npy": (
            "a NumPy archive",
            _format_pandas_hint("DataFrame(dict(numpy.load(FILE)))"),
        ),
        _ZIP_MAGIC: ("a zip archive", "Unzip it, and pass the extracted files."),
        rb"\xd0\xcf\x11\xe0": _EXCEL,
        rb"PARE..\0\0": ENCRYPTED_PARQUET,
        rb"BZh[1-9](1AY&SY|\x17rE8P)": ("compressed with bzip2", "Pipe it in: bzcat FILE | splitkit split - ..."),
        rb"\xfd7zXZ\0": ("compressed with xz", "Pipe it in: xzcat FILE | splitkit split - ..."),
        rb"\x04\x22\x4d\x18": ("compressed with LZ4", "Pipe it in: lz4cat FILE | splitkit split - ..."),
        rb"\x1f\x8b|\x28\xb5\x2f\xfd": ("compressed twice", "Decompress it once."),
        rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar(\0|  \0)": ("an archive", "Extract it, and pass the extracted files."),
        rb"ORC[\n\r\t]?[^\t\n\r -~]": ("an ORC file", _format_pandas_hint("read_orc(FILE)")),
        rb"Obj\x01": ("an Avro file", "Convert it in Python: polars.read_avro(FILE).write_parquet('data.parquet')"),
        rb"FEA1[^\t\n\r -~]": ("Feather version 1", "Rewrite it as version 2, or as Parquet."),
        rb"SQLite format 3\0": (
            "an SQLite database",
            "Export a table: sqlite3 -header -csv FILE 'select * from TABLE' > data.csv",
        ),
        rb".{8}DUCK..\0\0": ("a DuckDB database", "Export a table: copy TABLE to 'data.parquet'"),
        rb"\x80[\x02-\x05]": (
            "a Python pickle",
            "If you trust it, load it in Python and save it as Parquet.",
        ),
        rb"\x93NUMPY": ("a NumPy array", _format_pandas_hint("DataFrame(numpy.load(FILE)).rename(columns=str)")),
        rb"\x89HDF": ("an HDF5 file", _format_pandas_hint("read_hdf(FILE)")),
        rb"\$FL[23]@\(#\)": ("an SPSS file", _format_pandas_hint("read_spss(FILE)")),
        rb"<stata_dta>": ("a Stata file", _format_pandas_hint("read_stata(FILE)")),
        rb"(RD[XA][23]\n)?X\n\0\0\0": (
            "an R data file",
            "Convert it in R: arrow::write_parquet(table, 'data.parquet')",
        ),
        rb"\x89PNG|\xff\xd8\xff|%PDF-\d": ("an image or a document", "Pass a table that has a row for each such file."),
    }
)
_JSON_ARRAY_LINES = ("a JSON array on each line", "Wrap each in an object: jq -c '{items: .}' FILE > data.jsonl")
MAX_FIRST_LINE_BYTES = 16 << 20
_JSON_ARRAY = ("a JSON array", "Convert it to JSON Lines: jq -c '.[]' FILE > data.jsonl")
_TEXT_SIGNATURES = frozendict(
    {
        r'\[\s*([{\["\]]|$|-?[\d.]+\s*,)': _JSON_ARRAY,
        r'\{\s*\n|\{\s*"[^\n]*[,{\[]\s*\n\s*"': (
            "JSON spread over several lines",
            "Convert it to JSON Lines: jq -c . FILE > data.jsonl. If the rows are in a field, use jq -c '.FIELD[]'.",
        ),
        r"<\?xml|<!(?i:doctype html)|<html": ("XML or HTML", _format_pandas_hint("read_xml(FILE)")),
        r"version https://git-lfs": ("a Git LFS pointer", "Fetch the data: git lfs pull"),
    }
)


def reject_unsupported_file(file: InputFile, options: ReadOptions) -> None:
    """Raise if the first bytes of `file` have the signature of an unsupported format."""
    matches = [entry for pattern, entry in _BINARY_SIGNATURES.items() if re.match(pattern, file.prefix, re.DOTALL)]
    if options.separator is None:  # An explicit separator declares that a text file is CSV.
        text = file.decode_prefix(options.encoding).lstrip()
        matches += [entry for pattern, entry in _TEXT_SIGNATURES.items() if re.match(pattern, text)]
    if matches:
        has_array_lines = matches[0] == _JSON_ARRAY and _has_array_lines(file, options)
        raise build_unsupported_file_error(file, *(_JSON_ARRAY_LINES if has_array_lines else matches[0]))


def _has_array_lines(file: InputFile, options: ReadOptions) -> bool:
    """Test for two arrays on consecutive lines. Within a single array, a comma would separate them."""
    with file.open_stream() as stream:
        text = stream.read(MAX_FIRST_LINE_BYTES).decode(options.encoding or "utf-8", "replace")
    return bool(re.search(r"\]\s*\n\s*\[", text))


def build_unsupported_file_error(file: InputFile, description: str, hint: str) -> InvalidInputError:
    return InvalidInputError(f"{file.label} is {description}, which splitkit does not read.", hint, value=file.label)
