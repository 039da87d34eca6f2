"""Figures 3.2 to 3.4 of the thesis: the expected Hamming loss on the test examples of Scene and Yeast."""

import collections

import multilabel
from measuring import header, row
from multilabel import DIVERGENCES, FULL_BATCH, LAMBDAS, MINIBATCH, Experiment

import ocbjax as ocb
from ocbjax.objectives import CRM, DRO, IPS, ControlVariate, ConvexSurrogate, DRODual

THESIS = {
    "CIPS-B": (1.25, 5.08),
    "POEM-B": (1.21, 5.00),
    "DRO-B-chi2": (1.25, 4.96),
    "DRO-B-kl": (1.23, 4.77),
    "DRO-B-burg": (1.26, 4.89),
    "DRO-B-hellinger": (1.21, 4.75),
    "DRO-B-div": (1.20, 4.80),
    "CIPS-S": (1.29, 5.05),
    "POEM-S": (1.28, 5.00),
    "DRO-S-chi2": (1.27, 4.93),
    "DRO-S-kl": (1.30, 4.93),
    "DRO-S-burg": (1.27, 4.96),
    "DRO-S-hellinger": (1.31, 4.92),
    "DRO-S-div": (1.30, 4.95),
    "ACV-B": (0.78, 4.20),
    "ACV-POEM-B": (0.78, 4.16),
    "ACV-DRO-B-div": (0.78, 4.16),
}


def methods(clip: float) -> dict[str, tuple[list[ocb.Loss], dict]]:
    """Each method's candidates for validation, and its schedule."""
    ips, acv, table = IPS(clip=clip), ControlVariate(clip=clip), {}
    for mark, robust, schedule in (("B", DRO, FULL_BATCH), ("S", DRODual, MINIBATCH)):
        balls = [robust(ips, divergence=name) for name in DIVERGENCES]
        table[f"CIPS-{mark}"] = [ips], schedule
        table[f"POEM-{mark}"] = [CRM(ips, lam=lam) for lam in LAMBDAS], schedule
        table |= {f"DRO-{mark}-{ball.divergence}": ([ball], schedule) for ball in balls}
        table[f"DRO-{mark}-div"] = balls, schedule
    return table | {
        "ACV-B": ([acv], FULL_BATCH),
        "ACV-POEM-B": ([CRM(acv, lam=lam) for lam in LAMBDAS], FULL_BATCH),
        "ACV-DRO-B-div": ([DRO(acv, divergence=name) for name in DIVERGENCES], FULL_BATCH),
        "ACV convex surrogate": ([ConvexSurrogate(baseline="mean", clip=clip)], FULL_BATCH),
    }


def test_losses(train: multilabel.Examples, test: multilabel.Examples, seeds: int) -> dict[str, list[float]]:
    losses = collections.defaultdict(list)
    for seed in range(seeds):
        experiment = Experiment.run(train, seed, passes=4, shuffled=True)
        models = {"logger": experiment.logger}
        for name, (candidates, schedule) in methods(experiment.clip).items():
            chosen = experiment.validate(candidates, schedule)[0] if len(candidates) > 1 else candidates[0]
            models[name] = experiment.train(chosen, experiment.logs, schedule)
        for name, model in models.items():
            losses[name].append(ocb.datasets.hamming_loss(ocb.policies.Factorised(model), *test))
    return losses


def main() -> None:
    options = multilabel.arguments(__doc__, seeds=20).parse_args()
    scene, yeast = (
        test_losses(*multilabel.load(options.data, name), options.seeds) for name in ("scene", "yeast")
    )
    header("method", "Scene", "thesis", "Yeast", "thesis")
    for name in scene:
        printed = [f"{loss:.2f}" for loss in THESIS[name]] if name in THESIS else ["", ""]
        row(name, multilabel.summary(scene[name]), printed[0], multilabel.summary(yeast[name]), printed[1])


if __name__ == "__main__":
    main()
