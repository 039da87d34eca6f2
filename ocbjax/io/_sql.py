"""A DuckDB connection that stays on this machine, and the SQL that turns values into `cells`."""

import contextlib
import glob
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from ocbjax._columns import cells
from ocbjax._display import printable

Connection = Any
# How to read a cell: as a number or text; likewise, but Yes is 1; as a category; or as a category in which
# long whole numbers are text.
Reading = Literal["any", "answer", "category", "id"]

# Numbers with another decimal mark, separators of thousands, a currency or a percent sign.
_UNIT = "[ \u00a0]?[$€£¥%]?[ \u00a0]?"
_GROUPED = "[0-9]{1,3}([.,' \u00a0\u202f][0-9]{3})+([.,][0-9]+)?"
_FORMATTED = f"[+-]?{_UNIT}({_GROUPED}|[0-9]*[.,][0-9]+([eE][+-]?[0-9]+)?|[0-9]+){_UNIT}"
_PERCENT_SIGN = " \u202f%"
_PERCENTAGE = r"[+-]?([0-9]{1,30}(\.[0-9]+)?|\.[0-9]+)" "[ \u202f]?%"
_ANSWERS = {1: ("yes", "y", "t", "on"), 0: ("no", "n", "f", "off")}
_MISSING, _UNUSABLE = "'nan'::DOUBLE", "'inf'::DOUBLE"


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
        with duckdb.connect(config=settings) as db, blaming(label):
            db.execute("SET TimeZone = 'UTC'")
            # In a notebook without ipywidgets the bar is off, and DuckDB refuses to set it at all.
            if db.execute("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
                db.execute("SET enable_progress_bar = false")
            yield db, Path(scratch)


@contextlib.contextmanager
def blaming(label: str) -> Iterator[None]:
    import duckdb

    try:
        yield
    except duckdb.Error as error:
        # The lines after the first advise on DuckDB's own options.
        reason = printable(re.sub(r' in file "[^"]*"', "", str(error).partition("\n")[0]))
        raise ValueError(f"{label} cannot be read: {reason.partition('Error: ')[2] or reason}") from error


def literal(text: str) -> str:
    """All text enters SQL through here. Columns are called c0, c1, ..., so their names never do."""
    return "'" + text.replace("'", "''") + "'"


def pattern(path: Path) -> str:
    """A glob that matches this file alone."""
    return literal(glob.escape(str(path.absolute())))


def file(path: Path) -> str:
    """A reader's first arguments. It must find no columns in the names of the file's folders."""
    return f"{pattern(path)}, hive_partitioning = false"


def aliases(count: int) -> list[str]:
    return [f"c{place}" for place in range(count)]


def tidy(value: str) -> str:
    """As `cells.tidy`."""
    return f"nfc_normalize(trim(replace({value}::VARCHAR, chr(160), ' '), {literal(cells.SPACES)}))"


def among(text: str, words: Sequence[str]) -> str:
    """Whether it is one of these words, regardless of case."""
    return f"lower({text}) IN ({', '.join(f'lower({literal(word)})' for word in words)})"


def action_key(value: str) -> str:
    """As `cells.action_key`, and empty for NULL. Plain ids skip the tidying, which is slow."""
    text, key = f"{value}::VARCHAR", rf"regexp_replace({tidy(value)}, '^(-?[0-9]+)\.0+$', '\1')"
    return _first([(f"regexp_full_match({text}, '[0-9A-Za-z_-]*')", text)], f"coalesce({key}, '')")


def number_cell(value: str, *, missing: Sequence[str]) -> str:
    """The cell of a numeric type; infinity if it is too large."""
    number = f"{value}::DOUBLE"
    marked = "".join(f" OR {number} = try_cast({literal(word)} AS DOUBLE)" for word in missing)
    return (
        f"CASE WHEN {value} IS NULL OR isnan({number}){marked} THEN {_MISSING} "
        f"WHEN abs({number}) <= {cells.LARGEST!r} THEN {number} ELSE {_UNUSABLE} END"
    )


def text_cell(value: str, reading: Reading, *, decimal: str, missing: Sequence[str], nested: bool) -> str:
    """The cell of text. Unless it is a category, infinity if it is a number written some other way."""
    value = f"{value}::VARCHAR"

    def pointed(of: str) -> str:
        return of if decimal == "." else f"translate({of}, ',.', '.,')"

    def number(of: str) -> tuple[str, str]:
        cast = f"try_cast({pointed(of)} AS DOUBLE)"
        test = f"abs({cast}) <= {cells.LARGEST!r} AND NOT contains({of}, '_')"
        if reading == "id":
            long = f"regexp_full_match(trim({of}), '[+-]?[0-9]+') AND trim({of}, ' +-') <> '{cells.EXACT}'"
            test += f" AND NOT (abs({cast}) >= {cells.EXACT} AND {long})"
        return test, cast

    cases = [
        (among("tidied", [*cells.MISSING, *missing]), _MISSING),
        *((among("tidied", [word]), f"{truth}::DOUBLE") for word, truth in cells.TRUTH.items()),
        number("tidied"),
    ]
    if reading == "answer":
        cases += [(among("tidied", words), f"{truth}::DOUBLE") for truth, words in _ANSWERS.items()]
    if reading in ("answer", "any"):
        # An exponent gives the float nearest to 0.333 for 33.3%, which a division would not.
        share = f"(rtrim({pointed('tidied')}, {literal(_PERCENT_SIGN)}) || 'e-2')::DOUBLE"
        cases.append((f"regexp_full_match({pointed('tidied')}, {literal(_PERCENTAGE)})", share))
        pattern = _FORMATTED + (r"|\[.*\]|\{.*\}" if nested else "")
        cases.append((f"regexp_full_match(tidied, {literal(pattern)})", _UNUSABLE))
    fraction = f"('0x' || left(md5(tidied), {cells.HASH_DIGITS}))::UBIGINT::DOUBLE / {16**cells.HASH_DIGITS}"
    of_text = _first(cases, f"'{cells.TEXT!r}'::DOUBLE * (1 + {fraction})")
    # Tidying is slow, so plain numbers skip it and a lambda keeps it from being repeated.
    absent = "".join(f" OR trim({value}) = {literal(word)}" for word in missing)
    return _first(
        [(f"{value} IS NULL{absent}", _MISSING), number(value)],
        f"list_transform([{tidy(value)}], lambda tidied: {of_text})[1]",
    )


def rounded(value: str, kind: str) -> str:
    """Whether it is a float, or one written out, beyond the whole numbers that its type can tell apart."""
    if kind in ("FLOAT", "DOUBLE"):
        return f"isfinite({value}) AND abs({value}) >= {2**24 if kind == 'FLOAT' else cells.EXACT}"
    text = f"{value}::VARCHAR"
    large = f"abs(try_cast(replace({text}, ',', '.') AS DOUBLE)) >= {cells.EXACT}"
    return _first([(f"length({text}) > 4 AND regexp_matches({text}, '[0-9]([.,]|[eE][+])')", large)], "false")


def union(queries: Sequence[str]) -> str:
    """Their rows, in order. It nests by halves, since DuckDB limits the depth of a query."""
    if len(queries) == 1:
        return queries[0]
    half = len(queries) // 2
    return f"({union(queries[:half])}) UNION ALL ({union(queries[half:])})"


def _first(cases: Sequence[tuple[str, str]], otherwise: str) -> str:
    return f"CASE {' '.join(f'WHEN {test} THEN {result}' for test, result in cases)} ELSE {otherwise} END"
