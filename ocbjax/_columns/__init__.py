"""Tables with named columns: their cells as numbers, and the encoding that is fitted on those."""

from ocbjax._columns._schema import Column, Schema, TableEncoder, schema_of

__all__ = ["Column", "Schema", "TableEncoder", "schema_of"]
