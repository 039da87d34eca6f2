"""Running a command in this process."""

import contextlib
import csv
import io
import json
import shlex
from typing import NamedTuple

import pytest

from ocbjax import cli


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))


def run(line):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            status = cli.main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
    return Run(status, out.getvalue(), err.getvalue())
