"""Read tables as instruments and spreadsheets save them."""

from jaxlsq.experiments.tables.options import ReadOptions
from jaxlsq.experiments.tables.reading import read_chunks, read_table
from jaxlsq.experiments.tables.table import Table

__all__ = ["ReadOptions", "Table", "read_chunks", "read_table"]
