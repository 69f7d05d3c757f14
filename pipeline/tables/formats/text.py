"""Tables as text that fits a terminal.

rich's `Table` has no headings that span columns, and it shrinks a wide table's cells where we cut it into panels.
"""

import textwrap
from itertools import accumulate, chain, zip_longest

from rich.cells import cell_len, chop_cells

from pipeline.tables.columns import Column, families
from pipeline.tables.formats import Options, printable
from pipeline.tables.layout import Cell, Table

_GAP = "  "


def render(tables: list[Table], options: Options) -> str:
    page = _Page(max(options.width or 10_000, 40), options.styled)
    legend = f"Mean ± standard deviation over n seeds. {'Bold' if options.styled else '*'} marks the best."
    return "\n\n".join("\n".join(lines) for lines in [*map(page.table, tables), page.wrap(legend)]) + "\n"


def _pad(text: str, width: int) -> str:
    return " " * (width - cell_len(text))


class _Page:
    def __init__(self, width: int, styled: bool) -> None:
        self.width = width
        self.styled = styled

    def bold(self, text: str, wanted: bool = True) -> str:
        return f"\x1b[1m{text}\x1b[0m" if self.styled and wanted else text

    def wrap(self, text: str, width: int | None = None) -> list[str]:
        width = width or self.width
        lines = textwrap.wrap(printable(text), width, subsequent_indent="  ", break_on_hyphens=False)
        return [piece for line in lines for piece in chop_cells(line, width)] or [""]  # Some characters are wide.

    def table(self, table: Table) -> list[str]:
        # Put deviations under their means only if the table then needs fewer panels.
        panels = min(self.panels(table, stacked=False), self.panels(table, stacked=True), key=len)
        heading = [self.bold(line) for line in self.wrap(f"{table.block.heading}: {table.title}")]
        body = [line for panel in panels for line in ["", *panel]][1:]
        return heading + body + [line for note in table.notes for line in self.wrap(note)]

    def panels(self, table: Table, stacked: bool) -> list[list[str]]:
        labels = [
            [_GAP + text if line.aside else text for text in self.wrap(line.label, self.width // 3)]
            for line in table.lines
        ]
        label_width = max(cell_len(text) for own in [["Method"], *labels] for text in own)
        n_width = max(len(line.n) for line in table.lines)
        stub = [
            [text + _pad(text, label_width) + _GAP + ("" if i else n).rjust(n_width) for i, text in enumerate(own)]
            for own, n in zip([["Method"], *labels], ["n", *(line.n for line in table.lines)], strict=True)
        ]
        stub_width = label_width + len(_GAP) + n_width
        room = self.width - stub_width
        # Settings are columns like the others, so that many of them are cut into panels too.
        settings = zip(table.setting_titles, *map(table.settings_of, table.lines), strict=True)
        metric = table.columns[0].metric
        columns = [(Column(name, name, metric), [Cell(text=t or " ") for t in texts]) for name, *texts in settings]
        columns += [(column, [line.cells[i] for line in table.lines]) for i, column in enumerate(table.columns)]
        heads = [column for column, _ in columns]
        strips = [self.strip(column, cells, stacked, room - len(_GAP)) for column, cells in columns]
        cuts = _cut(heads, [len(_GAP) + width for width, _ in strips], room)
        return [_panel(heads[cut], [(stub_width, stub), *strips[cut]]) for cut in cuts]

    def strip(self, column: Column, cells: list[Cell], stacked: bool, room: int) -> tuple[int, list[list[str]]]:
        """A column's width, and the lines of its title and of each cell, with the decimal points under each other."""
        signs = [f"*{cell.signs}" if cell.best and not self.styled else cell.signs for cell in cells]
        figures = ["" if cell.text else cell.figure for cell in cells]
        if stacked:
            left = max(max(len(figure), len(cell.spread) + 1) for figure, cell in zip(figures, cells, strict=True))
            tails = signs
        else:
            left, digits = max(map(len, figures)), max(len(cell.spread) for cell in cells)
            tails = [f" ± {c.spread:>{digits}}{own}" if c.spread else own for c, own in zip(cells, signs, strict=True)]
        right = max(map(len, tails))
        title, *words = (self.wrap(text, room) for text in [column.title, *(cell.text for cell in cells)])
        width = max(left + right, *map(cell_len, chain(title, *words)), 0 if stacked else len(column.family))
        before = (width - left - right) // 2 + left
        after = width - before
        texts = [_centred(title, width)]
        for cell, tail, own in zip(cells, tails, words, strict=True):
            figure = _pad(cell.figure, before) + self.bold(cell.figure, cell.best) + tail.ljust(after)
            texts.append(_centred(own, width) if cell.text else [figure])
            if stacked and cell.spread:
                texts[-1].append(f"±{cell.spread}".rjust(before) + " " * after)
        return width, texts


def _centred(lines: list[str], width: int) -> list[str]:
    indented = [" " * ((width - cell_len(text)) // 2) + text for text in lines]
    return [text + _pad(text, width) for text in indented]


def _cut(columns: list[Column], widths: list[int], room: int) -> list[slice]:
    """Runs of columns that fit the room. A family stays together unless it is too wide by itself."""
    ends = list(accumulate(span for _, span in families(columns)))
    cuts, start = [], 0
    while start < len(columns):
        fitting = [end for end in range(start + 1, len(columns) + 1) if sum(widths[start:end]) <= room] or [start + 1]
        # Avoid a panel that holds nothing but the average.
        tidy = [end for end in fitting if end in ends and (end == len(columns) or columns[end].family)]
        cuts.append(slice(start, start := max(tidy or fitting)))
    return cuts


def _panel(columns: list[Column], strips: list[tuple[int, list[list[str]]]]) -> list[str]:
    widths = [width for width, _ in strips]
    rows = [
        [
            _GAP.join(text or " " * width for text, width in zip(texts, widths, strict=True)).rstrip()
            for texts in zip_longest(*cells)
        ]
        for cells in zip(*(texts for _, texts in strips), strict=True)
    ]
    above, position = [" " * widths[0]], 1
    for family, span in families(columns):
        width = sum(widths[position : position + span]) + len(_GAP) * (span - 1)
        above.append((f" {family} ".center(width, "─") if width > len(family) + 3 and family else family).center(width))
        position += span
    rule = "─" * (sum(widths) + len(_GAP) * (len(widths) - 1))
    head = [_GAP.join(above).rstrip(), *rows[0]] if len(above) > 1 else rows[0]
    return [*head, rule, *(line for row in rows[1:] for line in row), rule]
