"""How many rows and groups some logs hold, and what a bound on them must pay and disclose."""

from typing import NamedTuple

from ocbjax.evaluation._overlap import Overlap

_FEW_FULL_GROUPS = 30


class Counts(NamedTuple):
    """It adds up over parts of the logs."""

    all_rows: Overlap
    kept_rows: Overlap  # each group's first `stated_limit`
    groups: int
    largest_group: int  # 0 for logs without groups
    stated_limit: int | None

    @classmethod
    def merged(cls, parts: list["Counts"]) -> "Counts":
        all_rows, kept_rows, groups, largest, limits = map(list, zip(*parts, strict=True))
        overlaps = Overlap.merged(all_rows), Overlap.merged(kept_rows)
        limit = limits[0] and int(limits[0])
        return cls(*overlaps, int(sum(groups)), int(max(largest)), limit)

    @property
    def rows(self) -> int:
        return self.kept_rows.rows

    @property
    def group_limit(self) -> int | None:
        return self.stated_limit or (default_limit(self.largest_group) if self.largest_group else None)

    @property
    def delta_share(self) -> float:
        """The part of delta left after paying for the choice of `group_limit`."""
        if self.stated_limit or not self.largest_group:
            return 1.0
        # The limit 2^j is chosen on these rows, so a union bound pays; the shares sum to 1 over j.
        j = (self.largest_group - 1).bit_length()
        return 1 / ((j + 1) * (j + 2))

    @property
    def notes(self) -> tuple[str, ...]:
        notes, left_out = self.all_rows.notes(), self.all_rows.rows - self.rows
        if left_out:
            notes += (
                f"The bounds cover each group's first {self.group_limit:,} rows, leaving out {left_out:,}.",
            )
        return notes

    @property
    def looseness(self) -> tuple[str, ...]:
        """A note if one group may weigh so much that a finite-sample bound says little."""
        limit = self.group_limit
        if limit is None or self.rows >= _FEW_FULL_GROUPS * limit:
            return ()
        return (
            f"The bounds are loose: the groups number {self.groups:,}, and one may hold {limit:,} of "
            f"the {self.rows:,} rows. Log more groups or, if only a few are large, set group_limit.",
        )


def default_limit(largest_group: int) -> int:
    return 2 ** (largest_group - 1).bit_length()
