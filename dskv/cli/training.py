"""Commands that make models, and the options that say which model to use."""

import logging
from argparse import Namespace
from dataclasses import replace

from dskv.api import backend as api
from dskv.api.backend import Backend
from dskv.api.inputs import Labels, as_embeddings
from dskv.errors import InputError
from dskv.scoring.normalisation import ADAPTIVE, DEFAULT_TOP
from dskv.scoring.scorers import Euclidean
from dskv.scoring.system import System

TRAINING_OPTIONS = ("steps", "measure", "rank", "iterations", "kaldi_conventions")
logger = logging.getLogger("dskv")


def train(arguments: Namespace) -> None:
    if arguments.neighbors and len(arguments.neighbors) > 1:
        raise InputError("a model has one --neighbors; dskv evaluate sweeps several")
    labels = Labels(arguments.utt2spk, arguments.metadata)
    save(chosen_backend(arguments, labels, arguments.where), arguments)


def import_kaldi(arguments: Namespace) -> None:
    files = arguments.mean, arguments.transform, arguments.plda
    save(
        api.import_kaldi(
            *files, plda_norm=arguments.plda_norm, length_norm=not arguments.no_length_norm, dim=arguments.dim
        ),
        arguments,
    )


def import_wespeaker(arguments: Namespace) -> None:
    save(api.import_wespeaker(arguments.plda, arguments.mean), arguments)


def export_kaldi(arguments: Namespace) -> None:
    files = arguments.mean, arguments.transform, arguments.plda
    commands = load_backend(arguments.model).export_kaldi(
        *files, text=arguments.text, overwrite=arguments.overwrite
    )
    print(f"# These Kaldi commands give the model's scores.\n{commands}")


def load_backend(path: str) -> Backend:
    model = api.load(path)
    if not isinstance(model, Backend):
        raise InputError(f"{path} holds a model of the kind {model.kind!r}, which does not score embeddings")
    return model


def save(backend: Backend, arguments: Namespace) -> None:
    backend.save(arguments.output, overwrite=arguments.overwrite)
    logger.info("wrote %s: %s", arguments.output, backend.system)


def chosen_backend(arguments: Namespace, labels: Labels, train_where: str | None) -> Backend:
    """The model that is named, trained here, or implied. Call it once the other inputs have their labels."""
    dev = cohort = None
    if arguments.train is not None:
        dev = labels.apply(as_embeddings(arguments.train, "--train"), train_where)
    if arguments.cohort is not None:
        cohort = labels.apply(as_embeddings(arguments.cohort, "--cohort"), arguments.cohort_where)
    labels.require_used()

    neighbors = arguments.neighbors[0] if arguments.neighbors else None
    fitting = {name: getattr(arguments, name) for name in TRAINING_OPTIONS}
    if dev is not None:
        backend = api.train(dev, scorer=arguments.scorer or "cosine", neighbors=neighbors, **fitting)
    else:
        backend = _untrained(
            arguments,
            [name for name, value in fitting.items() if value] + ["train_where"] * bool(train_where),
        )
    counts = None if arguments.counts is None else arguments.counts == "one"
    backend = backend.with_options(
        enroll_rule=arguments.enroll_rule,
        ignore_counts=counts,
        plda_norm=arguments.plda_norm,
        neighbors=neighbors,
    )
    if cohort is None:
        return _with_stored_cohort(backend, arguments)
    if arguments.norm in (None, "none"):
        raise InputError("--cohort needs --norm: z, t, zt, s, as or as-cross")
    return backend.with_norm(arguments.norm, cohort, top=arguments.top, cohort_means=arguments.cohort_means)


def _untrained(arguments: Namespace, given: list[str]) -> Backend:
    if arguments.scorer and (arguments.model or arguments.scorer not in ("cosine", "euclidean")):
        given = [f"scorer {arguments.scorer}", *given]
    if given:
        raise InputError(f"--{given[0].replace('_', '-')} needs --train, with the vectors to fit on")
    if arguments.model:
        return load_backend(arguments.model)
    return Backend(System(scorer=Euclidean()) if arguments.scorer == "euclidean" else None)


def _with_stored_cohort(backend: Backend, arguments: Namespace) -> Backend:
    stored = backend.system.normalisation
    if arguments.cohort_means or arguments.cohort_where:
        raise InputError("--cohort-means and --cohort-where need --cohort")
    if arguments.norm == "none":
        return Backend(replace(backend.system, normalisation=None))
    if arguments.norm is None and arguments.top is None:
        return backend
    if stored is None:
        raise InputError("--norm and --top need --cohort, or a model that holds one")
    method = arguments.norm or stored.method
    top = (stored.top or DEFAULT_TOP) if arguments.top is None and method in ADAPTIVE else arguments.top
    return Backend(replace(backend.system, normalisation=replace(stored, method=method, top=top)))
