"""Tables with named columns: their cells as numbers, and the encoding that is fitted on those."""

from ocbjax._columns._frames import by_label, named_columns, read, read_context
from ocbjax._columns._other_readings import as_fitted
from ocbjax._columns._regions import CellEncoder, Condition, Regions
from ocbjax._columns._schema import Column, Schema, TableEncoder, schema_of
from ocbjax._columns._sparse import Picker, Sparse, SparseColumns

__all__ = [
    "CellEncoder",
    "Column",
    "Condition",
    "Picker",
    "Regions",
    "Schema",
    "Sparse",
    "SparseColumns",
    "TableEncoder",
    "as_fitted",
    "by_label",
    "named_columns",
    "read",
    "read_context",
    "schema_of",
]
