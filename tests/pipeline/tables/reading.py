"""Reading tables back, for the tests."""

import csv
import io

from pipeline.tables.table import make_tables, render_table

AWKWARD = ["=1+1", 'a<b> & "c"', "50%_of|it's", r"$x^2$ \d {e} #f ~g", "[h] *i* `j` --k", "_α été", "</svg><script>x()"]


def records(*folders, **options):
    return list(csv.DictReader(io.StringIO(render_table(folders, "csv", **options))))


def cells(*folders, **options):
    """The CSV's records by method and corruption, for runs of one block and one metric."""
    found = records(*folders, **options)
    keyed = {(record["method"], record["corruption"]): record for record in found}
    assert len(keyed) == len(found), "two rows have one label"
    return keyed


def means(*folders, **options):
    return {
        key: round(float(cell["mean"]), 6) if cell["mean"] else None for key, cell in cells(*folders, **options).items()
    }


def notices(*folders, **options):
    """The texts beneath all the tables, by their codes."""
    found = {}
    for table in make_tables(folders, **options):
        for notice in table.notices:
            found[notice.code] = f"{found.get(notice.code, '')} {notice.text}".strip()
    return found


def line_of(text, label):
    """The first line of a text table that starts with the label, with single spaces."""
    return next(" ".join(line.split()) for line in text.splitlines() if line.lstrip().startswith(label + " "))
