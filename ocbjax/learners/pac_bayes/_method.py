"""The record of the PAC-Bayes method's options, and its steps."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ocbjax import _checks, _encoding
from ocbjax._scaling import Standardiser
from ocbjax.certificate import Certificate
from ocbjax.evaluation import Claims, column_notes
from ocbjax.learners._splitting import default_fraction
from ocbjax.learners.pac_bayes import _priors
from ocbjax.learners.pac_bayes._bound import NAMES, SMOOTHED, Inequality
from ocbjax.learners.pac_bayes._certificate import certify_posterior
from ocbjax.learners.pac_bayes._features import Features
from ocbjax.learners.pac_bayes._posterior import NegativeBound, Setting, Trainer
from ocbjax.learners.pac_bayes._priors import Priors, batch_of, sizes_of
from ocbjax.logs import Logs
from ocbjax.policies import LIG, MixedLogit, ScoringPolicy
from ocbjax.spaces import OneOf
from ocbjax.streams import LogStream
from ocbjax.training import Runtime

_POLICIES = {"lig": LIG, "mixed_logit": MixedLogit}
_TWO_PRIORS = ("learned", "imitation")
_HELD_OUT = {"split": _priors.from_holdout, "last_layer": _priors.from_last_layer}
_ONLY_WITH = {
    "regulariser": SMOOTHED,
    "order": ("moments",),
    "baseline": ("bernstein",),
    "independent_replays": ("bernstein",),
}
_FEWEST_GROUPS = 4
_SCALING_SHARE, _MOST_SCALING_GROUPS = 0.05, 1000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PacBayes:
    """A method of `learn`: train a stochastic policy to maximise a bound that holds on its training rows.

    The policy draws linear weights from a `models.Gaussian`, and pays for its KL divergence from a prior
    of scale 1. Source: Sakhi (2023), chapters 4 and 5.

    Attributes:
        bound: "log_smoothing", "moments", "bernstein", "catoni" or "mcallester", as in `pac_bayes`.
            "bernstein" needs `logging_probs`.
        prior: an array [features, K] of means, chosen without these logs (Algorithm 1); "learned", one
            from each half of the rows (Algorithm 2); "imitation", the same, near each half's imitation
            of the logger (Algorithm 3); "split", the policy that `Holdout` trains, with the bound on
            the rows that it leaves; or "last_layer", the same with a network, whose last layer becomes the
            Gaussian. Two priors need one of the first two bounds. An array acts on the raw context over
            its norm; if it has one more row, a 1 is first appended to the context.
            With `time` the earlier half gives one prior in place of two, and the bound is on the later.
        reference: for "learned", an array like a given prior, to stay near. By default 0.
        policy: "lig" or "mixed_logit", as in `policies`.
        per_weight: train a scale for each weight, not one for all.
        standardise: centre and scale the contexts, unless a prior or a reference is given. With two
            priors that takes a twentieth of the groups, and at most 1,000, away from the bound.
        tau: the floor on the propensities. By default 1 / K, and 0 for "log_smoothing".
        regulariser: for the first two bounds, a JAX function of one row's propensity and its reward in
            [0, 1], such as `lambda p, r: p + 0.01`. It replaces the propensity wherever it is larger.
        order: of "moments"; by default 2.
        baseline: of "bernstein", for rewards mapped to [0, 1]; by default 0.5.
        independent_replays: for "bernstein", a promise that the rows of a group are independent given
            their context. Replays then tighten the bound.
        steps: for each Gaussian. By default 15 epochs, but from 600 to 3,000 steps.
        learning_rate: Adam's, at the start of a cosine decay. By default 1 / sqrt(features), up to 0.1.
    """

    bound: Literal["log_smoothing", "moments", "bernstein", "catoni", "mcallester"] = "log_smoothing"
    prior: ArrayLike | Literal["learned", "imitation", "split", "last_layer"] = "imitation"
    reference: ArrayLike | None = None
    policy: Literal["lig", "mixed_logit"] = "lig"
    per_weight: bool = False
    standardise: bool = True
    tau: float | None = None
    regulariser: Callable[[Array, Array], Array] | None = None
    order: int | None = None
    baseline: float | None = None
    independent_replays: bool = False
    steps: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        _checks.one_of("bound", self.bound, NAMES)
        _checks.one_of("policy", self.policy, tuple(_POLICIES))
        if isinstance(self.prior, str):
            _checks.one_of("prior", self.prior, (*_TWO_PRIORS, *_HELD_OUT))
        if self._strategy in _TWO_PRIORS and self.bound not in SMOOTHED:
            raise ValueError(
                f'the {self.bound} bound does not hold with two priors: give prior="split" or an array'
            )
        if self.reference is not None and self._strategy != "learned":
            raise ValueError('reference goes only with prior="learned"')
        for name, bounds in _ONLY_WITH.items():
            given = getattr(self, name)
            if given is not None and given is not False and self.bound not in bounds:
                raise ValueError(f"{name} goes only with the {' or '.join(bounds)} bound")
        if self.regulariser is not None:
            _check_regulariser(self.regulariser)
        _checks.where_given(self, tau=_checks.non_negative if self.bound in SMOOTHED else _checks.positive)
        _checks.where_given(self, baseline=functools.partial(_checks.fraction, closed=True))
        _checks.where_given(self, order=_checks.count, steps=_checks.count, learning_rate=_checks.positive)

    @property
    def _strategy(self) -> str:
        return self.prior if isinstance(self.prior, str) else "given"

    def _learn(self, claims: Claims, delta: float, runtime: Runtime) -> tuple[ScoringPolicy, Certificate]:
        runtime.require_one_process("PacBayes")
        logs, seed = claims.logs, claims.seed
        if isinstance(logs, LogStream):
            raise ValueError("PacBayes needs all the rows at once: use Holdout on a stream")
        if claims.per == "group":
            raise ValueError('PacBayes needs groups that never leave: use Holdout for per="group"')
        self._check(logs)
        spare, certified = None, logs
        if sides := self._sides(logs, seed):
            spare, certified = map(logs._take, sides)
            claims = dataclasses.replace(claims, logs=certified, inputs=claims.inputs.take(sides[1]))
        user = "PacBayes with an array of means or standardise=False"
        schema = (
            _encoding.fit_schema(spare)
            if spare and self.reference is None
            else _encoding.unfitted_schema(logs, user)
        )

        def prepared(part: Logs) -> Logs:
            return _encoding.encoded(part, schema)._in_unit_range()

        spare, certified = spare and prepared(spare), prepared(certified)
        loss = NegativeBound(self._bound(logs.n_actions), _POLICIES[self.policy])
        trainer = Trainer(steps=self.steps, learning_rate=self.learning_rate, seed=seed, runtime=runtime)
        choices, encoder = self._priors(spare, certified, loss, trainer, delta)

        settings = [
            Setting(means, sizes_of(certified), delta, choices=float(len(choices))) for means in choices
        ]
        judged = batch_of(certified, encoder)
        batch = batch_of(prepared(logs), encoder) if self._strategy in _HELD_OUT else judged
        posterior, setting = trainer.posterior(loss, settings, batch, judged, per_weight=self.per_weight)
        policy = loss.kind(posterior, encoder=encoder)
        certificate = certify_posterior(policy, certified, loss.bound, setting, claims)
        policy = policy._with_encoder(lambda features: _encoding.table_encoder(features, schema))
        notes = certificate.notes + column_notes(policy) + _encoding.action_notes(logs, logs.action)
        return policy, dataclasses.replace(certificate, notes=notes)

    def _sides(self, logs: Logs, seed: int) -> tuple[Any, Any] | None:
        """The rows, if any, that fit the encoding, and the rest. Fitted on all, it would leak."""
        if self._strategy in _HELD_OUT:
            return logs._sides(default_fraction(logs._count_units()), seed, whole=True)
        if self._strategy in _TWO_PRIORS and logs.time is not None:
            return logs._sides(0.5, seed, whole=True)
        if self._strategy == "given" or self.reference is not None or not self.standardise:
            return None
        return logs._sides(min(_SCALING_SHARE, _MOST_SCALING_GROUPS / logs._count_units()), seed + 1)

    def _check(self, logs: Logs) -> None:
        if logs.space != OneOf(logs.space.n_scores):
            raise ValueError("PacBayes plays single actions: use Holdout for sets of labels or slates")
        if logs.action_features is not None:
            raise ValueError("PacBayes has weights for each action's id: use Holdout for action_features")
        _checks.scorable(logs.n_actions, "use Holdout(embeddings=...)")
        _checks.fits("PacBayes's table of probabilities", len(logs), logs.n_actions, "use Holdout")
        if self.bound == "bernstein" and logs.logging_probs is None:
            raise ValueError(
                "the bernstein bound needs Logs(logging_probs=...), the logger's probability of every "
                'action; "log_smoothing" does not'
            )
        rows = np.bincount(logs._units())
        if rows.min() != rows.max():
            raise ValueError(
                f"PAC-Bayes bounds need groups of one fixed size, but these have {rows.min():,} to "
                f"{rows.max():,} rows: use Holdout, or keep each group's first row"
            )
        if len(rows) < _FEWEST_GROUPS:
            raise ValueError(f"PacBayes needs {_FEWEST_GROUPS} independent rows or groups, got {len(rows)}")

    def _bound(self, n_actions: int) -> Inequality:
        default_tau = 0.0 if self.bound == "log_smoothing" else 1 / n_actions
        return Inequality(
            name=self.bound,
            tau=default_tau if self.tau is None else self.tau,
            order=self.order or 2,
            baseline=0.5 if self.baseline is None else self.baseline,
            regulariser=self.regulariser,
            independent_replays=self.independent_replays,
        )

    def _priors(
        self, spare: Logs | None, logs: Logs, loss: NegativeBound, trainer: Trainer, delta: float
    ) -> Priors:
        if self._strategy == "given":
            mean, encoder = _given("prior", self.prior, logs)
            return Priors([(mean,)], encoder)
        if spare and self._strategy in _HELD_OUT:
            return _HELD_OUT[self._strategy](spare, self.standardise, trainer)
        # A prior from later rows may have learned the earlier rewards through the logger.
        halves = (spare,) if spare and logs.time is not None else logs.split(0.5, seed=trainer.seed)
        if self.reference is not None:
            centre, encoder = _given("reference", self.reference, logs)
            return _priors.from_halves(halves, encoder, lambda _: centre, loss, trainer, delta)
        encoder = Features(
            Standardiser.fit(spare.context, constant_scale=1.0) if spare and self.standardise else None
        )
        reference = functools.partial(_priors.zeros, logs.n_actions)
        if self._strategy == "imitation":
            reference = functools.partial(_priors.imitated, logs.n_actions, trainer)
        return _priors.from_halves(halves, encoder, reference, loss, trainer, delta)


def _check_regulariser(regulariser: Any) -> None:
    try:
        jax.eval_shape(regulariser, 0.5, 1.0)
    except TypeError as error:
        raise ValueError("regulariser must be a jax.numpy function of a propensity and a reward") from error


def _given(name: str, given: Any, logs: Logs) -> tuple[Array, Features | None]:
    """The means, and the encoder that they act on."""
    means = _checks.finite_matrix(name, given)
    n_features, n_actions = logs.context.shape[1], logs.n_actions
    if means.shape not in ((n_features, n_actions), (n_features + 1, n_actions)) or not means.size:
        raise ValueError(
            f"{name} must be [features, n_actions] = {n_features, n_actions}, or have one more row for an "
            f"intercept; got {means.shape}"
        )
    return jnp.asarray(means, jnp.float32), Features(None) if len(means) > n_features else None
