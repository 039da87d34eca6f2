"""Tables of contexts, and the formats of other tools. DuckDB is loaded only when a table is read."""

from ocbjax.io._contexts import read_contexts
from ocbjax.io._dsjson import read_dsjson
from ocbjax.io._obp import from_obp, read_obd
from ocbjax.io._vowpal import read_vw

__all__ = ["from_obp", "read_contexts", "read_dsjson", "read_obd", "read_vw"]
