"""A DuckDB connection that stays on this machine, and the SQL that turns values into `cells`."""

import contextlib
import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ocbjax._columns import cells

Connection = Any

# Numbers with another decimal mark, separators of thousands, a currency or a percent sign.
_UNIT = "[ \u00a0]?[$€£¥%]?[ \u00a0]?"
_GROUPED = "[0-9]{1,3}([.,' \u00a0\u202f][0-9]{3})+([.,][0-9]+)?"
_FORMATTED = f"[+-]?{_UNIT}({_GROUPED}|[0-9]*[.,][0-9]+([eE][+-]?[0-9]+)?|[0-9]+){_UNIT}"
_UNUSABLE = "'inf'::DOUBLE"


@contextlib.contextmanager
def connect(label: str) -> Iterator[tuple[Connection, Path]]:
    """A connection and a scratch folder. DuckDB's errors become ValueErrors that name `label`."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="ocbjax-") as scratch:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "temp_directory": scratch,
        }
        with duckdb.connect(config=settings) as db:
            try:
                db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
                yield db, Path(scratch)
            except duckdb.Error as error:
                # The lines after the first advise on DuckDB's own options.
                reason = re.sub(r' in file "[^"]*"', "", str(error).partition("\n")[0])
                raise ValueError(
                    f"{label} cannot be read: {reason.partition('Error: ')[2] or reason}"
                ) from error


def literal(text: str) -> str:
    """All text enters SQL through here. Columns are called c0, c1, ..., so their names never do."""
    return "'" + text.replace("'", "''") + "'"


def file(path: Path) -> str:
    """The arguments that make a reader open this file alone, and find no columns in its folders' names."""
    return f"{literal(glob.escape(str(path.absolute())))}, hive_partitioning = false"


def aliases(count: int) -> list[str]:
    return [f"c{place}" for place in range(count)]


def tidy(value: str) -> str:
    """As `cells.tidy`."""
    return f"nfc_normalize(trim(replace({value}::VARCHAR, chr(160), ' '), {literal(cells.SPACES)}))"


def number_cell(value: str, *, missing: Sequence[str]) -> str:
    """The cell of a numeric type; infinity if it is too large."""
    number = f"{value}::DOUBLE"
    marked = "".join(f" OR {number} = try_cast({literal(word)} AS DOUBLE)" for word in missing)
    return (
        f"CASE WHEN {value} IS NULL OR isnan({number}){marked} THEN 'nan'::DOUBLE "
        f"WHEN abs({number}) <= {cells.LARGEST!r} THEN {number} ELSE {_UNUSABLE} END"
    )


def text_cell(value: str, *, decimal: str, missing: Sequence[str], categorical: bool, nested: bool) -> str:
    """The cell of text. Unless it is `categorical`, infinity if it is a number written some other way."""
    value, text = f"{value}::VARCHAR", tidy(value)

    def number(of: str) -> str:
        pointed = of if decimal == "." else f"translate({of}, ',.', '.,')"
        return f"try_cast({pointed} AS DOUBLE)"

    def is_number(of: str) -> str:
        return f"abs({number(of)}) <= {cells.LARGEST!r} AND NOT contains({of}, '_')"

    def among(words: Sequence[str]) -> str:
        return f"lower({text}) IN ({', '.join(f'lower({literal(word)})' for word in words)})"

    fraction = f"('0x' || left(md5({text}), {cells.HASH_DIGITS}))::UBIGINT::DOUBLE / {16**cells.HASH_DIGITS}"
    cases = [
        (f"{value} IS NULL" + (f" OR {among(missing)}" if missing else ""), "'nan'::DOUBLE"),
        (is_number(value), number(value)),  # the common case, which is spared the tidying
        (among(cells.MISSING), "'nan'::DOUBLE"),
        *((among([word]), f"{truth}::DOUBLE") for word, truth in cells.TRUTH.items()),
        (is_number(text), number(text)),
    ]
    if not categorical:
        pattern = _FORMATTED + (r"|\[.*\]|\{.*\}" if nested else "")
        cases.append((f"regexp_full_match({text}, {literal(pattern)})", _UNUSABLE))
    branches = " ".join(f"WHEN {condition} THEN {result}" for condition, result in cases)
    return f"CASE {branches} ELSE '{cells.TEXT!r}'::DOUBLE * (1 + {fraction}) END"
