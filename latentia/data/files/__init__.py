"""Users' files in, as numeric frames; scores out, as CSV.

A format (`delimited`, `workbook`, `typed`) gives a `Source` of cells; `survey` decides what each
column is; `reader` turns blocks of cells into frames.
"""

from latentia.data.files.reader import read_table

__all__ = ["read_table"]
