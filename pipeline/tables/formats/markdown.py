"""Tables as GitHub's Markdown."""

import re

from pipeline.tables.columns import families
from pipeline.tables.formats import LEGEND, Options, printable
from pipeline.tables.layout import Cell, Table


def render(tables: list[Table], options: Options) -> str:
    paragraphs = []
    for table in tables:
        # Markdown has no cells that span, so a family is named in the first of its columns.
        above = [escape(name) if i == 0 else "" for name, span in families(table.columns) for i in range(span)]
        titles = [escape(column.title) for column in table.columns]
        titles = [f"{name}: {title}" if name else title for name, title in zip(above, titles, strict=False)] or titles
        stub = ["Method", *map(escape, table.setting_titles)]
        rows = [[*stub, "n", *titles], [":--"] * len(stub) + ["--:"] * (len(titles) + 1)]
        for line in table.lines:
            label = f"*{escape(line.label)}*" if line.aside else escape(line.label)
            rows.append([label, *map(escape, table.settings_of(line)), line.n, *map(_cell, line.cells)])
        paragraphs.append(f"**{escape(table.block.heading)}: {escape(table.title)}**")
        paragraphs.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        paragraphs += map(escape, table.notes)
    return "\n\n".join([*paragraphs, LEGEND]) + "\n"


def _cell(cell: Cell) -> str:
    figure = f"**{cell.figure}**" if cell.best else escape(cell.figure)
    return " ".join(filter(None, [figure, cell.spread and f"± {cell.spread}", escape(cell.signs)]))


def escape(text: str) -> str:
    # An underscore within a word is no markup, and names are easier to read in the source without the backslash.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
