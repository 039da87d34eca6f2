"""Tables with named columns: their cells as numbers, and the encoding that is fitted on those."""

from ocbjax._columns._frames import by_label, named_columns, read, read_context
from ocbjax._columns._regions import CellEncoder as CellEncoder, Condition as Condition, Regions as Regions
from ocbjax._columns._schema import Column, Schema, TableEncoder, schema_of
from ocbjax._columns._sparse import Picker, Sparse, SparseColumns

__all__ = [
    "Column",
    "Picker",
    "Schema",
    "Sparse",
    "SparseColumns",
    "TableEncoder",
    "by_label",
    "named_columns",
    "read",
    "read_context",
    "schema_of",
]
from ocbjax._columns._other_readings import as_fitted as as_fitted
