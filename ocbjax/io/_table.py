"""An open table of any format: finding its columns, loading them, and blaming a cell."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells
from ocbjax._display import printable
from ocbjax.io import _sql

UNCLOSED = "has a quotation mark that is not closed at the end of its field"
_TEXTS_KEPT = 500
NUMERIC = re.compile(r"BOOLEAN|U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_NESTED = re.compile(r"(STRUCT|MAP|UNION)\(.*|.*\]")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """What the readers share; see `read_logs`."""

    encoding: str | None = None
    decimal: str = "."
    skip_rows: int | None = None
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (".", ","):
            raise ValueError(f'decimal must be "." or ",", got {self.decimal!r}')
        if self.skip_rows is not None:
            _checks.count("skip_rows", self.skip_rows, minimum=0)
        object.__setattr__(self, "missing", names_in("missing", self.missing))


def names_in(option: str, given: Any) -> tuple[str, ...]:
    """An option that takes one name or a list."""
    return cells.distinct_names(option, [given] if isinstance(given, str) else given, ignore_case=True)


def described(db: _sql.Connection, relation: str) -> tuple[list[str], list[str], str]:
    """The names and types of its columns, and a query for them as c0, c1, ..."""
    columns = db.execute(f"DESCRIBE SELECT * FROM {relation}").fetchall()
    query = f"SELECT * FROM {relation} AS source({', '.join(_sql.aliases(len(columns)))})"
    return [column[0] for column in columns], [column[1] for column in columns], query


class Part(NamedTuple):
    """One file of a table."""

    label: str
    rows: int
    query: str  # for the table's columns and `row`, from 0
    parquet: Path | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """Rows that a connection can query.

    Attributes:
        label: what errors call it.
        names, types: of the columns, as written and as DuckDB has them.
        source: selects the columns as c0, c1, ...
        blank: the condition on which a row is skipped.
        rows_before: how many rows of the files precede those of `source`.
        parts: the files, if they are Parquet or several.
        categories: the places of the columns whose type says that they hold categories.
        arrays: those of the columns that hold JSON arrays, as text.
        derived: the SQL for the last columns, which are elements of lists and not in `source`.
        elements: their places, for the place of each list.
    """

    db: _sql.Connection
    label: str
    kind: Literal["delimited", "json", "parquet", "memory"]
    options: Options
    names: Sequence[str]
    types: Sequence[str]
    source: str
    blank: str = "false"
    rows_before: int = 0
    parts: Sequence[Part] = ()
    categories: frozenset[int] = frozenset()
    arrays: frozenset[int] = frozenset()
    derived: Sequence[str] = ()
    elements: Mapping[int, range] = dataclasses.field(default_factory=dict)

    @property
    def query(self) -> str:
        return f"SELECT {', '.join(['*', *self.derived])} FROM ({self.source})"

    @property
    def header(self) -> Sequence[str]:
        """The names of the columns that it was written with."""
        return self.names[: len(self.names) - len(self.derived)]

    def between(self, start: int, stop: int) -> "Table":
        """Some rows of its `parts`, with each one's number among all in a column `row`."""
        queries, before = [], 0
        for part in self.parts:
            if max(start, before) < min(stop, before + part.rows):
                queries.append(
                    f"SELECT * REPLACE (row + {before:d} AS row) FROM (SELECT * FROM ({part.query}) "
                    f"WHERE row >= {start - before:d} AND row < {stop - before:d})"
                )
            before += part.rows
        return dataclasses.replace(self, source=_sql.union(queries), rows_before=start)

    def places(self, wanted: Sequence[str], *, lists: bool = False) -> list[int]:
        """With `lists`, a list's name stands for all its elements."""
        places = cells.positions(wanted, self.names, self.label)
        if lists:
            places = list(dict.fromkeys(at for place in places for at in self.elements.get(place, [place])))
        for place in places:
            if _NESTED.fullmatch(self.types[place]):
                raise ValueError(
                    f"{self.label}: column {self.names[place]!r} holds {printable(self.types[place])}; "
                    "give each of its values a column, or leave it out"
                )
        return places

    def cell(self, place: int, reading: _sql.Reading = "any") -> str:
        """The SQL for a column's `cells`, with infinity for what cannot be used."""
        column, kind, missing = f"c{place}", self.types[place], self.options.missing
        text = _sql.text_cell(
            column, reading, decimal=self.options.decimal, missing=missing, nested=self.kind == "json"
        )
        if not NUMERIC.fullmatch(kind):
            return text
        number = _sql.number_cell(column, missing=missing)
        if reading != "id" or kind in ("FLOAT", "DOUBLE"):
            return number
        return f"CASE WHEN abs({column}::DOUBLE) >= {cells.EXACT} THEN {text} ELSE {number} END"

    def load(self, columns: dict[str, str], ids: Sequence[int] = ()) -> "Loaded":
        """One pass over the rows, which keeps the given SQL expressions under the given identifiers.

        The columns at `ids` tell things apart, so it refuses numbers in them that a float has rounded.
        """
        doubtful = [place for place in ids if not self.types[place].endswith(("INT", "INTEGER"))]
        columns = columns | {f"rounded{at}": _sql.rounded(f"c{at}", self.types[at]) for at in doubtful}
        selected = "".join(f"{expression} AS {name}, " for name, expression in columns.items())
        self.db.execute(f"CREATE TABLE loaded AS SELECT {selected}{self.blank} AS blank FROM ({self.query})")
        self.require_whole_lines()
        for place in doubtful:
            (row,) = self.db.execute(f"SELECT min(rowid) FROM loaded WHERE rounded{place}").fetchone()
            if row is not None:
                advice = "A float has rounded it, and may have merged ids: store them as integers or text"
                self.refuse(place, row, "must hold exact ids", advice)
        return Loaded(self, self.db.execute("SELECT count(*) FROM loaded WHERE NOT blank").fetchall()[0][0])

    def texts(self, places: Sequence[int]) -> dict[float, str]:
        """The text of each code, for the commonest values of these columns."""
        if not places:
            return {}
        tops = ", ".join(f"approx_top_k(c{place}::VARCHAR, {_TEXTS_KEPT})" for place in places)
        found = self.db.execute(f"SELECT {tops} FROM ({self.query})").fetchone()
        return {cells.text_code(text): text for top in found for text in map(cells.tidy, top or ())}

    def refuse(self, place: int, row: int, rule: str, advice: str = "") -> NoReturn:
        """Blame the cell in a `row` of `query`, from 0."""
        found = self.db.execute(f"SELECT c{place}::VARCHAR FROM ({self.query}) LIMIT 1 OFFSET {row}")
        value = (found.fetchone()[0] or "").strip()
        number, other = self.rows_before + row + 1, "," if self.options.decimal == "." else "."
        if re.fullmatch(rf"[+-]?[0-9]*\{other}[0-9]+([eE][+-]?[0-9]+)?", value) and "number" in rule:
            advice = f'If "{other}" is the decimal mark, give decimal="{other}"' + (advice and f". {advice}")
        label = self.label
        for part in self.parts:
            label = part.label
            if number <= part.rows:
                break
            number -= part.rows
        raise ValueError(
            f"{label}: column {self.names[place]!r} {rule}, but data row {number} is "
            + (repr(value[:80]) if value else "empty")
            + (advice and f". {advice}")
        )

    def broken_line(self) -> tuple[int, str, str] | None:
        """DuckDB sets aside lines with too few or too many fields. Only blank ones may be lost."""
        return self.db.execute(
            "SELECT line, error_type, csv_line FROM reject_errors "
            r"""WHERE NOT regexp_full_match(csv_line, '[\s,;|]*') ORDER BY line LIMIT 1"""
        ).fetchone()

    def require_whole_lines(self) -> None:
        """Of those that a query has read."""
        if self.kind == "delimited" and (broken := self.broken_line()):
            line, kind, text = broken
            fault = {
                "MISSING COLUMNS": f"has fewer fields than the header's {len(self.names)}",
                "TOO MANY COLUMNS": f"has more fields than the header's {len(self.names)}",
                "UNQUOTED VALUE": UNCLOSED,
            }.get(kind, f"cannot be read ({kind.lower()})")
            raise ValueError(f"{self.label}: line {line} {fault}: {text.strip()[:120]!r}")


@dataclasses.dataclass(frozen=True)
class Loaded:
    """The columns that `Table.load` kept, less the blank rows.

    Attributes:
        name: of DuckDB's table.
        origin: its column of each row's place in `table.query`.
    """

    table: Table
    rows: int
    name: str = "loaded"
    origin: str = "rowid"

    def array(self, expression: str) -> NDArray[Any]:
        found = self.table.db.execute(f"SELECT {expression} AS value FROM {self.name} WHERE NOT blank")
        return np.asarray(found.fetchnumpy()["value"])

    def ranks(self, name: str) -> NDArray[np.int64]:
        """The place of each row's text among the distinct ones, sorted as the names of actions are."""
        db = self.table.db
        db.execute(
            f"CREATE OR REPLACE TABLE seen AS SELECT DISTINCT {name} AS text FROM {self.name} "
            "WHERE NOT blank ORDER BY if(regexp_full_match(text, '[0-9]+'), length(text), NULL), text"
        )
        found = db.execute(
            f"SELECT seen.rowid AS place FROM {self.name} JOIN seen ON {name} = text WHERE NOT blank "
            f"ORDER BY {self.name}.rowid"
        )
        return np.asarray(found.fetchnumpy()["place"])

    def distinct(self, name: str) -> tuple[list[str], NDArray[np.int64]]:
        """A text column's distinct values, and the place among them of each row's."""
        places = self.ranks(name)
        return [text for (text,) in self.table.db.execute("SELECT text FROM seen").fetchall()], places

    def take(self, rows: NDArray[np.intp]) -> "Loaded":
        """Some rows, in that order. They replace any that were taken before."""
        db = self.table.db
        db.register("wanted", {"origin": self.array("rowid")[rows], "turn": np.arange(len(rows))})
        db.execute(
            "CREATE OR REPLACE TABLE taken AS SELECT loaded.*, origin FROM loaded "
            "JOIN wanted ON loaded.rowid = origin ORDER BY turn"
        )
        return Loaded(self.table, len(rows), "taken", "origin")

    def require(self, place: int, valid: NDArray[np.bool_], rule: str, advice: str = "") -> None:
        if not valid.all():
            self.refuse(place, int(np.argmin(valid)), rule, advice)

    def refuse(self, place: int, row: int, rule: str, advice: str = "") -> NoReturn:
        self.table.refuse(place, int(self.array(self.origin)[row]), rule, advice)

    def matrix(self, places: Sequence[int], column: Callable[["Loaded", int], Any]) -> NDArray[np.float64]:
        """The `column` at each place."""
        advice = "read Parquet with stream_logs"
        _checks.fits(f"the context of {self.table.label}", self.rows, len(places), advice)
        context = np.empty((self.rows, len(places)))
        for number, place in enumerate(places):
            context[:, number] = column(self, place)
        return context
