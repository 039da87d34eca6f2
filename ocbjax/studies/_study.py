"""A study's arguments, and its sweep."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import jax

from ocbjax import _checks, _display
from ocbjax.studies._runs import of_estimators, of_learners
from ocbjax.studies._table import Study


def study(
    env: Any,
    target: Any = None,
    estimators: Mapping[Any, Any] | None = None,
    *,
    rows: int = 1000,
    runs: int | None = None,
    seed: int = 0,
    reward_model: Any = None,
    interval: Callable[..., Any] | None = None,
    delta: float = 0.05,
    sweep: Mapping[str, Iterable[Any]] | None = None,
) -> Study:
    """Compare estimators by their errors, or learners by their true value, on the same independent logs.

    Run i has the logs `env.sample(jax.random.fold_in(jax.random.key(seed), i), rows)`. The estimators' runs
    are compiled together, a few at a time, in JAX's default precision. If some code cannot be traced, they
    run one by one, and the table says so.

    Args:
        env: an `environments.Population`, or your own record with its `sample` and `value`.
        target: a policy, or a population's probabilities [m, K]. None compares learners.
        estimators: a dict from names to estimators, as `evaluate` takes them; or to learners, which are
            `Holdout` or `PacBayes` methods, or functions `(logs, key) -> policy`.
        rows: in each run's logs.
        runs: by default 1,000, or 10 for learners.
        seed: fixes the logs.
        reward_model: for all runs, a population's predictions [m, K], or a function from contexts to them;
            for slates [m, L, K], as in `evaluate`. By default each run cross-fits a ridge regression.
        interval: a lower bound `(terms, *, delta)`, as in `evaluate`, such as `intervals.betting_lower`. By
            default the asymptotic normal interval. Both are cut to the rewards' range.
        delta: the probability that an interval, or a certificate, may miss.
        sweep: one setting's name and values, such as `{"rows": [100, 1000]}`. Unless that is an argument of
            `study`, `env` is a function from a value to an environment, or to a dict of these arguments.

    >>> import ocbjax as ocb
    >>> env = ocb.environments.synthetic()
    >>> table = study(env, jax.nn.softmax(10 * env.mean_reward), {"ips": ocb.objectives.IPS()}, rows=100)
    >>> abs(table["ips"].bias) < 3 * table["ips"].bias.standard_error
    True
    """
    key = jax.random.key(_checks.seed(seed))
    given = {"env": env, "target": target, "estimators": estimators, "rows": rows}
    given |= {"reward_model": reward_model, "interval": interval, "delta": delta}
    setting, values, change = _swept(sweep, given)
    found, notes, described = {}, [], []
    for value in values:
        arguments = given | change(value)
        runs = _checks.count(
            "runs", (10 if arguments["target"] is None else 1000) if runs is None else runs, minimum=2
        )
        figures, own = _one(runs, key, **arguments)
        found |= {name if setting is None else (name, value): row for name, row in figures.items()}
        notes += own
        described.append(
            (f" of {arguments['rows']:,} rows", f", at {_display.confidence(arguments['delta'])}")
        )
    if len({type(row) for row in found.values()}) > 1:
        raise ValueError(
            "a sweep compares estimators or learners, so give a target in all its settings or none"
        )
    if any(row.coverage == 1 for row in found.values()) and (runs or 0) > 3:
        notes.append(
            f"A coverage of 1 puts the rate of misses below {3 / (runs or 1):.2g}, with 95% confidence."
        )
    shared = "".join(each[0] for each in zip(*described, strict=True) if len(set(each)) == 1)
    return Study(found, f"{runs:,} runs{shared}; ± one standard error", setting, tuple(dict.fromkeys(notes)))


def _swept(sweep: Any, given: dict[str, Any]) -> tuple[str | None, list[Any], Callable[[Any], Any]]:
    """The setting's name, its values, and a function from a value to the arguments that it changes."""
    if sweep is None:
        return None, [None], lambda _: {}
    setting, values = (
        next(iter(sweep.items())) if isinstance(sweep, Mapping) and len(sweep) == 1 else (None, None)
    )
    values = (
        [each.item() if hasattr(each, "item") else each for each in values]
        if isinstance(values, Iterable)
        else []
    )
    if not (isinstance(setting, str) and values and all(isinstance(each, Hashable) for each in values)):
        raise ValueError(
            f'sweep must hold one name and its values, such as {{"rows": [100, 1000]}}, got {sweep!r}'
        )
    if hasattr(given["env"], "sample") or not callable(given["env"]):
        _checks.one_of("unless env is a function of it, the sweep's name", setting, tuple(given))
        return setting, values, lambda value: {setting: value}

    def change(value: Any) -> Mapping[str, Any]:
        made = given["env"](value)
        made = made if isinstance(made, Mapping) else {"env": made}
        for name in made:
            _checks.one_of("each key of the dict that env returns", name, tuple(given))
        return ({setting: value} if setting in given else {}) | dict(made)

    return setting, values, change


def _one(
    runs: int, key: jax.Array, env: Any, target: Any, estimators: Any, rows: int, delta: float, **options: Any
) -> tuple[dict[Any, Any], list[str]]:
    if not (hasattr(env, "sample") and hasattr(env, "value")):
        raise ValueError(
            "env must have the methods sample and value, as environments.Population has, or be a function "
            f"of a sweep's value; got a {type(env).__name__}"
        )
    if not (isinstance(estimators, Mapping) and estimators):
        raise ValueError(f'estimators must be a dict such as {{"ips": objectives.IPS()}}, got {estimators!r}')
    _checks.fraction("delta", delta)
    shared = estimators, _checks.count("rows", rows, minimum=2), runs, key, delta
    if target is not None:
        return of_estimators(env, target, *shared, **options)
    if unused := [name for name, option in options.items() if option is not None]:
        raise ValueError(f"{unused[0]} is for estimators, but with no target the study is of learners")
    return of_learners(env, *shared), []
