"""The KL-CRM poster's table and its study of log size: the greedy Hamming loss on the test examples."""

import collections

import multilabel
from measuring import header, row
from multilabel import FULL_BATCH, LAMBDAS, Experiment
from scipy import stats

import ocbjax as ocb
from ocbjax.objectives import CRM, IPS, KLCRM, AdaptiveKLCRM, ControlVariate

PASSES = {"scene": (1 / 4, 1, 4, 16), "yeast": (1 / 4, 1, 4, 16), "tmc2007-500": (1 / 16, 1 / 4, 1, 4)}
POSTER = {
    "scene": (1.163, 1.157, 1.146, 1.128),
    "yeast": (4.369, 4.261, 4.316, 4.271),
    "tmc2007-500": (2.774, 2.190, 2.134, 2.034),
}


def methods(clip: float) -> dict[str, list[ocb.Loss]]:
    ips = IPS(clip=clip)
    # To first order these radii give POEM's penalties.
    deltas = [float(stats.norm.sf(lam)) for lam in LAMBDAS]
    return {
        "CIPS": [ips],
        "POEM": [CRM(ips, lam=lam) for lam in LAMBDAS],
        "KL-CRM": [KLCRM(ips, temperature=temperature) for temperature in (10.0, 100.0, 1000.0)],
        "aKL-CRM": [AdaptiveKLCRM(ips, delta=delta) for delta in deltas],
        "ACV-aKL-CRM": [AdaptiveKLCRM(ControlVariate(clip=clip), delta=delta) for delta in deltas],
    }


def main() -> None:
    parser = multilabel.arguments(__doc__, seeds=20)
    parser.add_argument("--sets", nargs="+", choices=PASSES, default=list(PASSES))
    parser.add_argument("--passes", nargs="+", type=float, help="by default four sizes for each set")
    options = parser.parse_args()
    header("data", "passes", "rows", "logger", *methods(1.0))
    for name in options.sets:
        train, test = multilabel.load(options.data, name)
        for passes in options.passes or PASSES[name]:
            losses = collections.defaultdict(list)
            for seed in range(options.seeds):
                experiment = Experiment.run(train, seed, passes=passes, shuffled=False)
                models = {"logger": experiment.logger} | {
                    method: experiment.validate(candidates, FULL_BATCH)[1]
                    for method, candidates in methods(experiment.clip).items()
                }
                for method, model in models.items():
                    losses[method].append(
                        ocb.datasets.hamming_loss(ocb.policies.GreedyFactorised(model), *test)
                    )
            row(name, f"{passes:g}", f"{len(experiment.logs):,}", *map(multilabel.summary, losses.values()))
        row(f"{name}, the poster", 4, "", "", *(f"{loss:.3f}" for loss in POSTER[name]), "")


if __name__ == "__main__":
    main()
