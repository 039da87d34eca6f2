"""Run by test_processes.py, twice at once: `python one_of_two_processes.py RANK PORT FOLDER`."""

import json
import pathlib
import sys

import jax
import numpy as np
import optax
import pytest
from support import bandit_logs

import ocbjax as ocb

POLICY = ocb.policies.Softmax(lambda context: 2 * context)
FIRST_ROWS = 402


def all_logs():
    return bandit_logs(1503, group=np.arange(1503) // 3)


def fields(record):
    return {name: " ".join(part) if isinstance(part, tuple) else part for name, part in vars(record).items()}


def results(logs, mesh, **options):
    """What must not depend on where the rows are."""
    loss = ocb.objectives.CRM(estimator=ocb.objectives.SNIPS())
    options |= {"key": jax.random.key(0), "mesh": mesh}
    start = ocb.models.Linear(3, 3)
    step = ocb.train(
        loss,
        start,
        logs.batch(),
        optimizer=optax.sgd(1.0),
        batch_size=None,
        steps=1,
        key=options["key"],
        mesh=mesh,
    )
    trained = ocb.train(loss, start, logs.batch(), batch_size=50, steps=12, check_every=6, **options)
    return {
        "gradient": (-step.params.kernel[...]).tolist(),
        "kernel": trained.params.kernel[...].tolist(),
        "certificate": fields(ocb.certify(POLICY, logs, mesh=mesh)),
        "report": fields(ocb.evaluate(logs, POLICY, mesh=mesh)),
    }


def refusal(policy, logs, mesh):
    try:
        ocb.certify(policy, logs, mesh=mesh)
    except ValueError as error:
        return str(error)


def main(rank, port, folder):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    logs = all_logs()
    own = logs._take((np.arange(len(logs)) >= FIRST_ROWS) == rank)
    found = results(own, mesh, checkpoint=folder / "checkpoint")
    found["resumed"] = results(own, mesh, checkpoint=folder / "checkpoint")["kernel"]
    method = ocb.Holdout(model="linear", objective=ocb.objectives.WeightedLikelihood())
    learned = ocb.learn(own, method=method, mesh=mesh)
    found["learned"] = fields(learned.certificate)
    found["probs"] = learned.policy.probs(bandit_logs(2000, seed=1).context).tolist()
    # So few steps leave the shrunk regression no rival.
    shrunk = ocb.learn(own, method=ocb.Holdout(model="linear", steps=1), mesh=mesh)
    found["shrunk"] = shrunk.policy.model.kernel[...].tolist()
    other = ocb.models.Linear(3, 3)
    other.bias[...] += rank
    found["refusals"] = [
        refusal(POLICY, logs, mesh),
        refusal(POLICY, logs._take(np.arange(len(logs)) % 2 == rank), mesh),
        refusal(ocb.policies.Softmax(other), own, mesh),
        refusal(learned.policy, own, mesh),
        refusal(ocb.policies.Softmax(POLICY.model, explore=float(rank)), own, mesh),
        refusal(POLICY, bandit_logs(600)._take(np.arange(600) >= 100 * rank), mesh),
    ]
    short_in_one = refusal(np.full(len(own) - rank, 0.5), own, mesh)
    assert ("process 1 has failed" in short_in_one) == (rank == 0)
    with pytest.raises(ValueError, match="spans every process"):
        results(own, None, checkpoint=folder / f"own{rank}")
    (folder / f"{rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], pathlib.Path(sys.argv[3]))
