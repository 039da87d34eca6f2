"""Tables of contexts, and the formats of other tools. DuckDB is loaded only when a table is read."""

from ocbjax.io._contexts import (
    Rows as Rows,
    columns_of as columns_of,
    feature_columns_of as feature_columns_of,
    read_candidates,
    read_contexts,
    read_rows as read_rows,
)
from ocbjax.io._dsjson import read_dsjson
from ocbjax.io._files import files_of as files_of
from ocbjax.io._logs import read_logs as read_logs
from ocbjax.io._obp import from_obp, read_obd
from ocbjax.io._replacing import replacing as replacing
from ocbjax.io._saving import load as load, save as save
from ocbjax.io._stream import stream_logs as stream_logs
from ocbjax.io._vowpal import read_vw
from ocbjax.io._write_drawn import (
    Added as Added,
    Drawn as Drawn,
    write_delimited as write_delimited,
    write_parquet as write_parquet,
)

__all__ = ["from_obp", "read_candidates", "read_contexts", "read_dsjson", "read_obd", "read_vw"]
