"""Tables with named columns: their cells as numbers, and the encoding that is fitted on those."""

from ocbjax._columns._schema import Column, Schema, TableEncoder, schema_of
from ocbjax._columns._sparse import Picker, Sparse, SparseColumns

__all__ = ["Column", "Picker", "Schema", "Sparse", "SparseColumns", "TableEncoder", "schema_of"]
