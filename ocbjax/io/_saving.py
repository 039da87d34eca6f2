"""Policies and models to and from one safetensors file."""

import dataclasses
import os
import warnings
from typing import Any

from flax import nnx

from ocbjax import _checks
from ocbjax._kinds import name_of
from ocbjax._provenance import Fingerprint
from ocbjax.io import _saved_file
from ocbjax.io._saved_records import Reader, Writer, require_known
from ocbjax.policies import Certifiable, Shortlist


def save(path: str | os.PathLike[str], policy: Any) -> None:
    """Write a policy to one file, with its encoder, names, index and certificate.

    The file is safetensors, with no pickle, and later releases will read it. If saving fails, whatever
    was at `path` stays.

    Args:
        path: the file to write or replace.
        policy: any of `policies`, a `BLO` or `BLOB`, a fitted reward model, or a built-in scorer or index.
            Its model and its encoder may be your own Flax NNX modules; see `load`.

    Raises:
        ValueError: if a part cannot be saved, such as a plain function or your own index.

    Warns:
        UserWarning: if the certificate is left out, because the loaded policy might act differently.
    """
    path = _checks.path("the first argument", path)
    if name_of(policy) is None and not isinstance(policy, nnx.Module):
        advice = ": pass its .policy" if hasattr(policy, "policy") else ""
        kind = type(policy).__name__
        raise ValueError(f"a {kind} is not a built-in policy, model or index that files hold{advice}")
    certifiable = isinstance(policy, Certifiable)
    certificate, trained_on = (policy.certificate, policy._trained_on) if certifiable else (None, None)
    writer = Writer(trained_on.n_features if trained_on else None)
    record = writer.record(policy, "policy")
    if certificate is not None and (doubt := _doubt(policy, writer)):
        warnings.warn(
            f"The policy is saved without its certificate: {doubt}. Certify the loaded policy on fresh logs.",
            stacklevel=2,
        )
        certificate = None
    contents = {
        "policy": record,
        "certificate": writer.record(certificate, "certificate"),
        "trained_on": writer.record(trained_on and trained_on.to_array(), "trained_on"),
    }
    _saved_file.write(path, contents, writer.tensors)


def load(
    path: str | os.PathLike[str], *, model: nnx.Module | None = None, encoder: nnx.Module | None = None
) -> Any:
    """What `save` wrote, with its `certificate`. Nothing that the file names is imported or run.

    Args:
        path: the file.
        model: if the model or tower was your own Flax module, one that is built the same way. It may come
            from `nnx.eval_shape`, and is left unchanged. Its parameters must have the saved names and
            shapes. If the file holds the module's outputs on a few rows, as one with a certificate
            always does, it must give them again.
        encoder: the same, if the encoder was your own module.

    Raises:
        ValueError: if the file is truncated, damaged, of another program or of a newer ocbjax; or if
            `model` or `encoder` is missing or does not match.
    """
    path = _checks.path("the first argument", path)
    contents, tensors = _saved_file.read(path)
    skeletons = {"model": model, "encoder": encoder}
    reader = Reader(tensors, skeletons)
    try:
        require_known(contents, ("policy", "certificate", "trained_on"), "it")
        policy = reader.value(contents["policy"])
        if isinstance(policy, Certifiable):
            words = reader.value(contents["trained_on"])
            trained_on = None if words is None else Fingerprint.from_array(words)
            if reader.width is not None:  # so that saving it again probes its modules again
                trained_on = dataclasses.replace(trained_on or Fingerprint(), n_features=reader.width)
            policy = policy._certified(reader.value(contents["certificate"]), trained_on=trained_on)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged: its contents do not describe a policy ({error!r})") from error
    for option, skeleton in skeletons.items():
        if skeleton is not None and option not in reader.used and name_of(skeleton) is None:
            raise ValueError(f"the {option} in {path} is not your own module: leave out {option}=")
    return policy


def _doubt(policy: Any, writer: Writer) -> str | None:
    """Why the loaded policy might not be the certified one."""
    if writer.unprobed:
        return f"{writer.unprobed[0]} could not be run on random rows, so `load` cannot check its copy"
    if not isinstance(policy, Shortlist):
        return None
    index: Any = policy.recommender.index
    return index._change_on_loading(policy.size) if name_of(index) else "`load` cannot check your own index"
