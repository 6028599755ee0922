"""What a person sees: colour, widths and tables."""

import os
import time

from periodic_tools.core.errors import printable

_COLOURS = {"red": 31, "green": 32, "yellow": 33, "dim": 2, "bold": 1}
CLEAR_LINE = "\r\x1b[K"


def is_live(fd: int) -> bool:
    """Whether a line can be redrawn in place."""
    return os.isatty(fd) and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str | None, fd: int = 1) -> str:
    if colour and is_live(fd) and not os.environ.get("NO_COLOR"):
        return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"
    return text


def width(fd: int) -> int:
    return (os.get_terminal_size(fd).columns or 80) if os.isatty(fd) else 1 << 20


def shorten(text: str, most: int) -> str:
    """Cut the middle: both ends of a path or name tell it from its neighbours."""
    if len(text) <= most:
        return text
    head = max(0, most - 2) // 3
    return f"{text[:head]}..{text[len(text) - max(1, most - 2 - head) :]}"


def short_time(moment: float, now: float) -> str:
    return time.strftime("%b %d %H:%M" if abs(moment - now) < 180 * 86400 else "%Y-%m-%d", time.localtime(moment))


def indent_output(lines: list[str]) -> str:
    """A job's lines, shown below our own."""
    return "".join(f"  {printable(line.expandtabs())}\n" for line in lines)


def format_table(rows: list[list[str]], colours: dict[str, str]) -> str:
    """The first row is the header, and a row of one cell is a heading.

    The first column gives way on a narrow terminal. Cells of the second take `colours`.
    """
    rows = [[printable(row[0]), *row[1:]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*(row for row in rows if len(row) > 1), strict=True)]
    columns = width(1)
    widths[0] = max(min(widths[0], 12), min(widths[0], columns - sum(each + 2 for each in widths[1:])))
    seconds = {row[1] for row in rows if len(row) > 1}
    painted = {cell: paint(cell.ljust(widths[1]), colours.get(cell)) for cell in seconds}
    layout = "  ".join(f"%-{each}s" for each in widths)
    lines = [
        (layout % (shorten(row[0], widths[0]), painted[row[1]], *row[2:])).rstrip()
        if len(row) > 1
        else paint(shorten(row[0], columns), "bold")
        for row in rows
    ]
    return "\n".join(lines) + "\n"
