"""From files, pipes and data frames to typed columns, and back."""

from tdlab.tables.table import Table, read_table

__all__ = ["Table", "read_table"]
