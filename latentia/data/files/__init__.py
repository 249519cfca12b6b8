"""Users' files in, as numeric frames or moments; scores out, as CSV.

Text and sheets give a `Grid` of cells, in which `header` and `layout` find the table; formats with
typed columns give a `Source` directly. `survey` decides what each column is, and `reader` turns
blocks of cells into frames. `matrix` reads the same cells as a published matrix.
"""
