"""Which terms to bet on for a difference in value, and with what share of delta."""

from typing import NamedTuple

import numpy as np

from ocbjax.evaluation._audit import Audit
from ocbjax.evaluation._terms import Contrast, Controlled, Tables

_DEPTH, _LARGEST_CLIP = 4.0, 20.0
_CONSTANTS = 16  # the constant controls are k / 16
_SHARE_OF_ZERO = 0.85  # of delta; rare rewards gain nothing from a constant, and must not pay much for it
_DEPTH_QUANTILE = 0.99
# Over what a pilot needs. Too little costs far more than too much.
_CLIP_MARGIN, _DEPTH_MARGIN = 1.5, 1.4


class Wager(NamedTuple):
    contrast: Contrast
    control: Controlled | None = None
    share: float = 1.0
    lift: float = 0.0  # added to plain terms whose weights can be negative

    @property
    def floor(self) -> float:
        return self.control.depth if self.control else self.contrast.floor + self.lift


def fixed_wagers(contrast: Contrast, audit: Audit, *, modelled: bool) -> list[Wager]:
    """With settings that were fixed beforehand, or that a union bound pays for."""
    constant, share = None, 1.0
    if not modelled:
        constant = round(_CONSTANTS * audit.mean_reward) / _CONSTANTS
        share = (1 - _SHARE_OF_ZERO) / _CONSTANTS if constant else _SHARE_OF_ZERO
    clip = _clip(audit)
    if contrast.against_policy:  # its deep floor allows only small bets, so few rows may show more without it
        return [
            Wager(contrast, None, 0.5),
            Wager(contrast, Controlled(contrast, constant, clip, clip + 2), share / 2),
        ]
    controlled = Wager(contrast, Controlled(contrast, constant, clip, _DEPTH), share)
    if modelled:
        return [controlled]
    plain = Wager(contrast, None, _SHARE_OF_ZERO)
    return [plain, controlled] if constant else [plain]


def fitted_wager(contrast: Contrast, audit: Audit, pilot: Tables) -> Wager:
    """With the constant, the clip and the depth that suit some rows, which no bound uses."""
    constant = float(pilot.reward.mean()) if pilot.predicted is None else None
    control = Controlled(contrast, constant, _clip(audit), 1.0)
    if contrast.against_policy:
        p, excess = pilot.probs["logger"], pilot.probs[contrast.minus] - pilot.probs.get(contrast.plus, 0)
        clip = float(np.clip(_CLIP_MARGIN * (excess / np.where(p > 0, p, np.inf)).max(), 1, control.clip))
        control = control._replace(clip=clip, depth=clip + 1)
    needed = float(np.quantile(control.needed_depths(pilot), _DEPTH_QUANTILE))
    # A bound on n groups loses about 3 B / n to the floor, which must stay below what it loses to noise.
    extra = min(_DEPTH_MARGIN * (needed - control.depth), audit.groups**0.5 / 4 - control.depth)
    return Wager(contrast, control._replace(depth=control.depth + max(extra, 0)))


def _clip(audit: Audit) -> float:
    uniform = audit.rounding.uniform
    return _LARGEST_CLIP if uniform is None else min(_LARGEST_CLIP, float(len(uniform)))
