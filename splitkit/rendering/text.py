"""The building blocks of terminal output. None of them interprets a user's value as markup or as an escape sequence."""

import re
import shlex
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

# Control characters, line separators, bidirectional formatting characters and lone surrogates.
_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Replace each character that a terminal could interpret with its Python escape sequence."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)


def truncate_text(text: str, width: int, *, prefer_end: bool = False) -> str:
    """Escape `text`, and replace its middle with `...` if it is wider than `width` terminal cells.

    With `prefer_end`, the start gets a third of the width instead of half, which suits file paths.
    """
    text = escape_control_characters(text)
    if cell_len(text) <= width:
        return text
    prefix_length = width // 3 if prefer_end else width // 2
    return f"{text[:prefix_length]}...{text[prefix_length + 3 - width :]}"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage that never rounds a positive value to 0, or None as an empty string."""
    if fraction is None:
        return ""
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def format_shell_command(arguments: Iterable[str]) -> str:
    """Join `arguments` into a command that a shell parses back into them."""
    return " ".join(map(_quote_argument, arguments))


def _quote_argument(argument: str) -> str:
    """Quote `argument` for a shell, with ANSI-C quoting (`$'...'`) if it has a control character."""
    if not _CONTROL_CHARACTER_PATTERN.search(argument):
        return shlex.quote(argument)
    escaped_bytes = (
        chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}"
        for byte in argument.encode(errors="surrogateescape")
    )
    return f"$'{''.join(escaped_bytes)}'"


def render_text(text: str, style: str = "") -> Text:
    """Render `text`, which may contain a user's values, with its control characters escaped."""
    return Text(escape_control_characters(text), style)


def render_command(arguments: Iterable[str]) -> Text:
    """Render a shell command that is never wrapped, so that it can be pasted."""
    return Text(f"  {format_shell_command(arguments)}", "bold", no_wrap=True)


def render_table(
    headers: Sequence[str], rows: Iterable[Sequence[str | Text]], left_aligned: Sequence[int] = (0,)
) -> Table:
    """Render a table without borders. The columns whose indices are not in `left_aligned` are right-aligned."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, header in enumerate(headers):
        table.add_column(render_text(header), justify="left" if index in left_aligned else "right", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else render_text(cell) for cell in row))
    return table


def render_paragraph(lines: Iterable[str], style: str = "") -> list[Text]:
    """Render a blank line and then `lines`, or nothing if there are none."""
    texts = [render_text(line, style) for line in lines]
    return [Text(), *texts] if texts else []


def render_notes(notes: Iterable[str]) -> list[Text]:
    return render_paragraph((f"Note: {note}" for note in notes), "yellow")
