"""Whether a file holds labels that someone gave, which no fit could make again."""

import warnings

from largescale.errors import InputError
from largescale.io.formats.columns import UNNAMED_KEY, find
from largescale.io.formats.label_columns import open_columns
from largescale.io.formats.location import Location
from largescale.io.label_tables import KeyedTable
from largescale.io.labels import is_labelled


def _is_result_workbook(file: Location) -> bool:
    """By its first line, since opening a workbook's columns decodes up to a million of them."""
    import openpyxl

    with file.reading("an Excel workbook"), file.open() as stream:
        heading = next(openpyxl.load_workbook(stream, read_only=True).worksheets[0].values, ())
    return {"label", "confidence", "source"} <= set(heading) and "reason" not in heading


def holds_given_labels(file: Location) -> bool:
    """True of a table with something under the heading `label`, unless it is a result table."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if file.suffix == ".xlsx" and _is_result_workbook(file):
                return False
            columns, _ = open_columns(file.address, 0)
            # The columns of a file with no header are given names, whatever they hold.
            if len(columns) < 2 or UNNAMED_KEY in columns or (label := find("label", columns)) is None:
                return False
            if KeyedTable(str(file), columns, label).is_result:
                return False
            return any(is_labelled(batch).any() for batch in columns[label]())
    except InputError:
        return False
