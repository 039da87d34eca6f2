"""Train on one part of the logs, and certify on the other."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from flax import nnx
from numpy.typing import ArrayLike

from ocbjax import _checks, _devices
from ocbjax._scaling import Standardiser
from ocbjax.certificate import Certificate
from ocbjax.evaluation._certify import certify_parts
from ocbjax.evaluation._evidence import largest_group
from ocbjax.evaluation._parts import in_parts, own_parts
from ocbjax.evaluation._schedule import Schedule, check_model, default_models
from ocbjax.evaluation._tabular import action_notes, attach, encoded, fit_schema
from ocbjax.learners._split_parts import SplitParts, count_groups
from ocbjax.learners.shortlist._choice import baseline_notes, most_certifiable, set_aside
from ocbjax.learners.shortlist._learner import ShortlistTraining
from ocbjax.learners.tabular._blurred import blurred_candidates
from ocbjax.learners.tabular._candidates import Candidate, Stage
from ocbjax.learners.tabular._selection import choose
from ocbjax.logs import Logs
from ocbjax.objectives import ControlVariate, Direct, RewardRegression, WeightedLikelihood
from ocbjax.objectives._penalties import find, require_loss
from ocbjax.policies import Shortlist
from ocbjax.policies._scoring import ScoringPolicy
from ocbjax.retrieval import Index
from ocbjax.retrieval._protocol import checked_embeddings
from ocbjax.streams import LogStream
from ocbjax.training import Loss, Runtime

_GROUPS_FOR_FRACTIONS, _FRACTIONS = (1000, 10_000), (0.65, 0.8)


class _Fitted(NamedTuple):
    policy: ScoringPolicy | Shortlist
    held_out: Iterable[Logs]
    largest_group: int | None  # among the training rows
    notes: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Holdout:
    """The default method of `learn`: train on some groups, and `certify` the greedy policy on the rest.

    Encoding, scaling, early stopping and the choice of model and objective use the training part alone.
    On multi-label logs they also choose between the greedy and the stochastic factorised policy.

    With `embeddings` it learns a `policies.Shortlist`, in training steps that are sublinear in the number
    of actions. A query tower imitates the logger, maximises mean(r w log pi) for a softmax pi over all
    items, with w = p^-0.25 and then 1 / p, and ends with `LGP`; p is floored at min(4 / sqrt(n), 0.1).
    The stage to keep, and the shortlist's size and temperature, are chosen for the certificate.

    Attributes:
        objective: a loss for `train`, or a list to choose from. It gets the model, a `Batch` with rewards
            mapped to [0, 1], and an `objectives.Fixed` with whatever a named objective needs. By default
            `RewardRegression` and `WeightedLikelihood`, or for multi-label logs `ControlVariate`.
        model: "linear", "mlp", or an NNX module from contexts to [n, n_actions] scores. By default
            the first two are both tried. A module must not have been fitted on these logs.
        explore: the probability that the policy plays a uniformly random action or, for multi-label
            logs, that it tosses a coin for each label. It is certified so.
        standardise: centre and scale the contexts. Turn it off for a module that expects them raw.
        train_fraction: the share of groups to train on. By default it rises from 0.65 for 1,000
            groups or fewer, where the bound needs the rows most, to 0.8 for 10,000 or more.
        group_limit: certify each group's first so many rows; by default as many as the largest
            training group has.
        imitate: start from the model's `Imitation` of the logger. By default every objective does but
            `WeightedLikelihood`, `RewardRegression` and `Direct`; a module is also tried as it is.
        optimizer: "adam" on minibatches, or "lbfgs" on all rows.
        steps: the most training steps. By default 20 epochs, but from 400 to 4,000 steps; 60 for L-BFGS.
        learning_rate: Adam's, at the start of a cosine decay. By default 0.05 / sqrt(features), and
            at most 0.01 for a module.
        embeddings: [n_actions, d], fixed, and not fitted on these logs. Then `model` is the query tower,
            "linear" by default, or a module from contexts to [n, d]. `imitate` is on by default,
            `standardise` also decorrelates, and `steps` (by default from 500 to 2,000) and
            `learning_rate` go to `learn_recommender` for each stage. `objective` and "lbfgs" raise.
        index: a built index over `embeddings`, as in `learn_recommender`. It must not have been
            calibrated on these logs.
    """

    objective: Loss | Sequence[Loss] | None = None
    model: Literal["linear", "mlp"] | nnx.Module | None = None
    explore: float = 0.0
    standardise: bool = True
    train_fraction: float | None = None
    group_limit: int | None = None
    imitate: bool | None = None
    optimizer: Literal["adam", "lbfgs"] = "adam"
    steps: int | None = None
    learning_rate: float | None = None
    embeddings: ArrayLike | None = dataclasses.field(default=None, repr=False)
    index: Index | None = None

    def __post_init__(self) -> None:
        _checks.fraction("explore", self.explore, closed=True)
        check_model(self.model)
        if isinstance(self.objective, Sequence) and not self.objective:
            raise ValueError("objective is empty")
        for objective in self._given_objectives():
            require_loss(objective)
        if self.optimizer not in ("adam", "lbfgs"):
            raise ValueError(f'optimizer must be "adam" or "lbfgs", got {self.optimizer!r}')
        if self.train_fraction is not None:
            _checks.fraction("train_fraction", self.train_fraction)
        if self.group_limit is not None:
            _checks.count("group_limit", self.group_limit)
        if self.steps is not None:
            _checks.count("steps", self.steps)
        if self.learning_rate is not None:
            _checks.positive("learning_rate", self.learning_rate)
            if self.optimizer == "lbfgs":
                raise ValueError("learning_rate is Adam's; L-BFGS searches for its own step")
        if self.embeddings is None and self.index is not None:
            raise ValueError("index needs the embeddings that it searches")
        if self.embeddings is not None and self.objective is not None:
            raise ValueError("objective scores every action, so it cannot be used with embeddings")
        if self.embeddings is not None and self.optimizer == "lbfgs":
            raise ValueError('optimizer="lbfgs" cannot be used with embeddings, whose gradient is sampled')

    def _learn(
        self, logs: Logs | LogStream, *, delta: float, seed: int, runtime: Runtime
    ) -> tuple[ScoringPolicy | Shortlist, Certificate]:
        if isinstance(logs, LogStream) or in_parts(logs, runtime.mesh):
            policy, held_out, largest, notes = self._fit_parts(logs, seed, runtime)
        else:
            policy, held_out, largest, notes = self._fit_whole(logs, seed, runtime)
        group_limit = self.group_limit or largest
        certificate = certify_parts(policy, held_out, delta=delta, group_limit=group_limit, mesh=runtime.mesh)
        return policy, dataclasses.replace(certificate, notes=certificate.notes + notes)

    def _fit_whole(self, logs: Logs, seed: int, runtime: Runtime) -> _Fitted:
        self._check_groups(logs)
        fit, held_out = self._split(logs, seed)
        schema, notes = fit_schema(fit), action_notes(fit)
        fit = encoded(fit, schema)
        if self.embeddings is None:
            policy = self._fit(fit, seed, runtime)
        else:
            training = self._shortlist_training(self.embeddings, fit, seed, runtime)
            rest, validation = set_aside(fit, seed)
            policy = most_certifiable(
                training.candidates(rest),
                validation,
                explore=self.explore,
                # Not the held-out rows' own count: the sizes of their groups may depend on their rewards.
                certified_rows=len(fit) * held_out._count_units() / fit._count_units(),
            )
            notes += baseline_notes(fit)
        largest = None if logs.group is None else largest_group(fit)
        return _Fitted(attach(policy, schema), [held_out], largest, notes)

    def _fit_parts(self, logs: Logs | LogStream, seed: int, runtime: Runtime) -> _Fitted:
        """Encoding, scaling and every choice come from a sample; the chosen model trains on all the rows."""
        if self.embeddings is not None:
            raise ValueError("Holdout(embeddings=...) needs all the rows in one process's memory")
        if self.optimizer == "lbfgs" and isinstance(logs, LogStream):
            raise ValueError('optimizer="lbfgs" needs all the rows at once, which a stream never holds')
        mesh = runtime.mesh
        _devices.require_same("seed and options", str((seed, self.explore, self.train_fraction)), mesh)
        groups = count_groups(own_parts(logs, mesh), mesh, enough=_GROUPS_FOR_FRACTIONS[-1])
        parts = SplitParts(logs, self._train_fraction(groups), seed, mesh)
        survey = parts.survey()
        self._check_groups(survey.sample)
        schema = fit_schema(survey.sample)
        sample = encoded(survey.sample, schema)
        encoder = self._encoder(sample)
        sample = _scaled(sample, encoder)
        trial = self._schedule(sample, seed, Runtime(runtime.progress))
        choice = choose(self._candidates(sample, seed), sample, trial, mesh)
        final = self._schedule(sample, seed, runtime, rows=survey.rows)
        steps = choice.steps * final.steps // trial.steps
        if self.steps is None and final.batch_size and survey.rows > len(sample):
            parts_rows = survey.own_rows.values() if isinstance(logs, LogStream) else [survey.rows]
            steps = max(steps, sum(-(-rows // final.batch_size) for rows in parts_rows))  # every row is seen
        batch = parts.batch(survey, lambda rows: _scaled(encoded(rows, schema), encoder))
        model = Stage(sample, trial).fit(choice.candidate, steps, on=(batch, final))
        policy = choice.acting(parts.as_first_has_it(model), explore=self.explore, encoder=encoder)
        largest = None if sample.group is None else survey.largest_group
        notes = action_notes(survey.sample, played=survey.actions)
        return _Fitted(attach(policy, schema), parts.held_out(), largest, notes)

    def _check_groups(self, logs: Logs) -> None:
        if self.group_limit is not None and logs.group is None:
            raise ValueError("group_limit needs logs with a group")

    def _train_fraction(self, groups: int) -> float:
        by_size = np.interp(np.log10(groups), np.log10(_GROUPS_FOR_FRACTIONS), _FRACTIONS)
        return self.train_fraction or float(by_size)

    def _split(self, logs: Logs, seed: int) -> tuple[Logs, Logs]:
        return logs.split(self._train_fraction(logs._count_units()), seed=seed)

    def _fit(self, logs: Logs, seed: int, runtime: Runtime) -> ScoringPolicy:
        encoder, schedule = self._encoder(logs), self._schedule(logs, seed, runtime)
        logs = _scaled(logs, encoder)
        choice = choose(self._candidates(logs, seed), logs, schedule)
        model = Stage(logs, schedule).fit(choice.candidate, choice.steps)
        return choice.acting(model, explore=self.explore, encoder=encoder)

    def _encoder(self, logs: Logs) -> Standardiser | None:
        return Standardiser.fit(logs.context) if self.standardise else None

    def _schedule(self, logs: Logs, seed: int, runtime: Runtime, rows: int | None = None) -> Schedule:
        _checks.scorable(logs._n_scores, "give Holdout(embeddings=...)")
        schedule = Schedule.default(logs, self.model, seed=seed, runtime=runtime, rows=rows)
        schedule = schedule.with_lbfgs() if self.optimizer == "lbfgs" else schedule
        return dataclasses.replace(
            schedule,
            steps=self.steps or schedule.steps,
            learning_rate=self.learning_rate or schedule.learning_rate,
        )

    def _shortlist_training(
        self, embeddings: ArrayLike, logs: Logs, seed: int, runtime: Runtime
    ) -> ShortlistTraining:
        vectors = checked_embeddings(embeddings)
        if logs.n_labels:
            raise ValueError("embeddings need logs with one item id for each action, not sets of labels")
        if len(vectors) != logs.n_actions:
            raise ValueError(
                f"embeddings has {len(vectors)} rows but the logs have n_actions={logs.n_actions}"
            )
        if isinstance(self.model, nnx.Module):
            if not logs.context.shape[1]:
                raise ValueError("the logs have no context for a module to read: leave model out")
            _checks.maps_to("model", self.model, logs.context.shape[1], vectors.shape[1])
        return ShortlistTraining(
            embeddings=vectors,
            index=self.index,
            tower="linear" if self.model is None else self.model,
            whiten=self.standardise,
            imitate=self.imitate is None or self.imitate,
            steps=self.steps,
            learning_rate=self.learning_rate,
            seed=seed,
            runtime=runtime,
        )

    def _given_objectives(self) -> list[Loss]:
        if isinstance(self.objective, list | tuple):
            return list(self.objective)
        return [] if self.objective is None else [self.objective]  # pyright: ignore[reportReturnType]

    def _candidates(self, logs: Logs, seed: int) -> list[Candidate]:
        # The propensities of sets of labels lie below any useful floor of the likelihood.
        safest = ControlVariate(clip=len(logs) ** 0.5) if logs.n_labels else WeightedLikelihood()
        level = 0.5 if logs.n_labels else float(logs.reward.mean())
        may_blur = self.standardise and self.optimizer == "adam" and self.model in (None, "mlp")
        first = blurred_candidates(logs, seed) if may_blur and self.objective is None else []
        return first + [
            Candidate(model, objective, imitate)
            for model in default_models(
                self.model, logs.context.shape[1], logs._n_scores, level=level, seed=seed
            )
            for objective in self._given_objectives() or [safest, RewardRegression()]
            for imitate in self._starts(objective)
        ]

    def _starts(self, objective: Loss) -> tuple[bool, ...]:
        if self.imitate is not None:
            return (self.imitate,)
        if find(objective, WeightedLikelihood, RewardRegression, Direct):
            return (False,)
        # Imitation would undo a module's pre-training, if it has had any.
        return (True, False) if isinstance(self.model, nnx.Module) else (True,)


def _scaled(logs: Logs, encoder: Standardiser | None) -> Logs:
    """As every objective takes them."""
    context = encoder.scaled(logs.context) if encoder else logs.context
    return logs._replace(context=context, reward=logs._unit_reward(), reward_range=(0.0, 1.0))
