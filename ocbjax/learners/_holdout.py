"""Train on one part of the logs, and certify on the other."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import jax
from flax import nnx
from jax import Array
from numpy.typing import ArrayLike

from ocbjax import _checks
from ocbjax._encoding import action_notes
from ocbjax.certificate import Certificate
from ocbjax.evaluation import Claims, OfTheseLogs, Pilot, certified
from ocbjax.learners._protocol import Learner, marked
from ocbjax.learners._regression import Regression
from ocbjax.learners._splitting import default_fraction, split
from ocbjax.learners.shortlist import OverCatalogue, baseline_notes
from ocbjax.learners.tabular import Tabular, control_model
from ocbjax.learners.tree import Stepwise, Tree
from ocbjax.logs import Logs
from ocbjax.models import Predictor, check_model, is_predictor
from ocbjax.objectives import BySlot, require_loss
from ocbjax.policies import Policy
from ocbjax.retrieval import Index, checked_embeddings
from ocbjax.streams import Census, LogStream, own_chunks
from ocbjax.training import Loss, Runtime

_PILOT_GROUPS = 1000
_FOR_ANY_LEARNER = ("learner", "train_fraction", "group_limit")
_NOT_OF_TRAINING = ("explore", "train_fraction", "group_limit")  # these say nothing of how to fit a model
_FOR_A_TREE = ("model", "depth", "standardise", *_NOT_OF_TRAINING)
_DEPTH = 3


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Holdout:
    """The default method of `learn`: train on some groups, and `certify` the greedy policy on the rest.

    Encoding, scaling, early stopping and the choice of model and objective use the training part alone.
    On multi-label logs they also choose between the greedy and the stochastic factorised policy. On slates
    they fit what an item earns in a slot, and choose a softmax's temperature for the certificate.

    By default the smooth models have a rival, for effects that jump at thresholds: a regression on a few
    regions of the raw columns. If that wins, `str(policy)` gives its rules. It competes on single actions
    without features, unless an option says how to train.

    With `model="tree"` it searches for the tree of `depth` with the best doubly robust value, and
    `str(policy)` gives its rules in the columns' own names, units and categories. The reward model is
    cross-fitted on the training groups. Each split looks one further ahead, and stays only if it gains more
    than chance would. Source: Zhou, Athey and Wager (2023), "Offline multi-action policy learning".

    With `embeddings` it learns a `policies.Shortlist`, in training steps that are sublinear in the number
    of actions. A query tower imitates the logger, maximises mean(r w log pi) for a softmax pi over all
    items, with w = p^-0.25 and then 1 / p, and ends with `LGP`; p is floored at min(4 / sqrt(n), 0.1).
    The stage to keep, and the shortlist's size and temperature, are chosen for the certificate.

    Attributes:
        objective: a loss for `train`, or a list to choose from. It gets the model, a `Batch` with rewards
            mapped to [0, 1], and an `objectives.Fixed` with whatever a named objective needs. By default
            a shrunk regression, `RewardRegression` and `WeightedLikelihood`; for multi-label logs, the
            second and `ControlVariate`.
        model: "linear", "mlp", "tree", or an NNX module from contexts to [n, n_actions] scores. By default
            the first two are both tried. With `action_features` they are `models.Pairs`, and a module with a
            second argument gets those features. A module must not have been fitted on these logs.
        depth: the most questions that a tree asks of a row; by default 3.
        explore: the probability that the policy plays a uniformly random action or, for multi-label
            logs, that it tosses a coin for each label. It is certified so.
        standardise: centre and scale the contexts. Turn it off for a module that expects them raw.
        train_fraction: the share of groups to train on. By default 0.65 for 2,000 or fewer, 0.62 from
            10,000 to 200,000, and 0.8 from two million; for slates, four fifths of that. With `time` they
            are the earliest.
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
        learner: your own `Learner`, a function `(logs, key) -> policy`, in place of the built-in ones. It
            gets only the training groups. Of the other options it takes `train_fraction` and `group_limit`.
            Or, here or as `model`, a scikit-learn style regressor or classifier of the reward, which takes
            `explore` too. It is cloned for each action, and the policy plays the highest prediction.
    """

    objective: Loss | Sequence[Loss] | None = None
    model: Literal["linear", "mlp", "tree"] | nnx.Module | Predictor | None = None
    depth: int | None = None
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
    learner: Learner | Predictor | None = None

    def _learn(self, claims: Claims, delta: float, runtime: Runtime) -> tuple[Policy, Certificate]:
        """`claims` are those to make of the policy, but so far of all the logs."""
        mesh, seed, audit = runtime.mesh, claims.seed, claims.audit
        if self.group_limit is not None and audit.like.group is None:
            raise ValueError("group_limit needs logs with a group")
        fraction = self.train_fraction or default_fraction(audit.groups, audit.like.space.slots)
        (training, of_training), (held_out, inputs) = split(claims, fraction)
        policy = self._learner(runtime, fraction, claims.inputs.by_slot)(training, jax.random.key(seed))
        if not isinstance(policy, Policy):
            raise ValueError(
                "learner must return a policy, such as policies.Greedy(model) or any object with "
                f"log_prob(context, action), got a {type(policy).__name__}"
            )
        seen = Census.of(training, mesh)
        claims = dataclasses.replace(
            claims,
            logs=held_out,
            inputs=dataclasses.replace(inputs, target=policy),
            # The training groups set the limit, so the bound need not pay for choosing it.
            group_limit=self.group_limit or seen.largest_group or None,
            # One look needs a logger that stood still, and is erratic with a slate's rare, huge weights.
            anytime=audit.like.time is not None or audit.like.space.slots > 0,
        )
        if claims.controlled:
            fitted = {"target": policy, "reward_model": OfTheseLogs(control_model(training, seed, mesh))}
            pilot = Pilot(
                training, dataclasses.replace(of_training, **fitted), _PILOT_GROUPS / seen.groups, seed, mesh
            )
            claims = dataclasses.replace(claims, inputs=dataclasses.replace(inputs, **fitted), pilot=pilot)
        certificate = certified(claims, delta)
        notes = certificate.notes + action_notes(audit.like, seen.played) + _cut_notes(claims, seen.rows)
        notes += () if self.embeddings is None else baseline_notes(training)
        return policy, dataclasses.replace(certificate, notes=notes, anytime=False)

    def fit(self, logs: Logs | LogStream, key: Array) -> Any:
        """The policy that these options learn from all of `logs`, with no certificate. It is a `Learner`."""
        chunks = own_chunks(logs, None)
        fraction = self.train_fraction or default_fraction(Census.of(logs).groups)
        return marked(self._learner(Runtime(), fraction)(logs, key), None, chunks, None)

    def _learner(self, runtime: Runtime, train_fraction: float, by_slot: BySlot | None = None) -> Learner:
        if self._predictor is not None:
            runtime.require_one_process(f"a {type(self._predictor).__name__}")
            return Regression(self._predictor, self.explore)
        if self.learner is not None:
            return self.learner  # pyright: ignore[reportReturnType]
        if self.model == "tree":
            return Tree(depth=self.depth or _DEPTH, explore=self.explore, mesh=runtime.mesh)
        shared = {
            name: getattr(self, name)
            for name in ("model", "explore", "standardise", "imitate", "steps", "learning_rate")
        }
        if self.embeddings is None:
            return Tabular(
                runtime=runtime,
                objectives=self._objectives,
                lbfgs=self.optimizer == "lbfgs",
                by_slot=by_slot,
                rival=None if self._beyond(_NOT_OF_TRAINING) else Stepwise.of,
                train_fraction=train_fraction,
                **shared,
            )
        embeddings = checked_embeddings(self.embeddings)
        return OverCatalogue(
            runtime=runtime, embeddings=embeddings, index=self.index, train_fraction=train_fraction, **shared
        )

    @property
    def _predictor(self) -> Predictor | None:
        return next(filter(is_predictor, (self.learner, self.model)), None)

    @property
    def _objectives(self) -> tuple[Loss, ...]:
        if isinstance(self.objective, list | tuple):
            return tuple(self.objective)
        return () if self.objective is None else (self.objective,)  # pyright: ignore[reportReturnType]

    def __post_init__(self) -> None:
        _checks.fraction("explore", self.explore, closed=True)
        if self._predictor is not None:
            given = "learner" if self.learner is self._predictor else "model"
            self._require_only((given, *_NOT_OF_TRAINING), f"is not for a {type(self._predictor).__name__}")
        else:
            check_model(self.model, "tree")
        if self.model == "tree":
            self._require_only(_FOR_A_TREE, "is not for a tree, which is searched for and not trained")
        elif self.depth is not None:
            raise ValueError('depth is that of a tree: give model="tree" too')
        if isinstance(self.objective, Sequence) and not self.objective:
            raise ValueError("objective is empty")
        for objective in self._objectives:
            require_loss(objective)
        if self.optimizer not in ("adam", "lbfgs"):
            raise ValueError(f'optimizer must be "adam" or "lbfgs", got {self.optimizer!r}')
        _checks.where_given(self, train_fraction=_checks.fraction, learning_rate=_checks.positive)
        _checks.where_given(self, group_limit=_checks.count, steps=_checks.count, depth=_checks.count)
        if self.learning_rate is not None and self.optimizer == "lbfgs":
            raise ValueError("learning_rate is Adam's; L-BFGS searches for its own step")
        if self.embeddings is None and self.index is not None:
            raise ValueError("index needs the embeddings that it searches")
        if self.embeddings is not None and self.objective is not None:
            raise ValueError("objective scores every action, so it cannot be used with embeddings")
        if self.embeddings is not None and self.optimizer == "lbfgs":
            raise ValueError('optimizer="lbfgs" cannot be used with embeddings, whose gradient is sampled')
        if self.learner is not None and self._predictor is None:
            self._check_learner()

    def _check_learner(self) -> None:
        if not callable(self.learner):
            raise ValueError(f"learner must be a function (logs, key) -> policy, got {self.learner!r}")
        self._require_only(_FOR_ANY_LEARNER, "is for the built-in learners, and your own would ignore it")

    def _require_only(self, options: tuple[str, ...], reason: str) -> None:
        if others := self._beyond(options):
            raise ValueError(f"{others[0]} {reason}")

    def _beyond(self, options: tuple[str, ...]) -> list[str]:
        """The other options that were given."""
        return [
            option.name
            for option in dataclasses.fields(self)
            if (given := getattr(self, option.name)) is not None
            and (option.default is None or given != option.default)
            and option.name not in options
        ]


def _cut_notes(claims: Claims, training_rows: int) -> tuple[str, ...]:
    """What a cut in time does to groups."""
    if claims.audit.like.time is None or claims.audit.like.group is None:
        return ()
    unused = claims.audit.rows - training_rows - Census.of(claims.logs, claims.mesh).rows
    which = "groups that began after" if claims.per == "group" else "rows after"
    return (f"The bounds are of the {which} the training period. Keeping groups apart cost {unused:,} rows.",)
