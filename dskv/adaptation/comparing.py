"""A comparison of discriminative training and adaptation methods on one set of trials."""

import logging
from collections.abc import Iterator

from dskv.adaptation.adapting import StartingModel, adapt, train_dt
from dskv.adaptation.discriminative import DEFAULT_COST
from dskv.backend.backend import Backend, as_backend
from dskv.data.embeddings import Embeddings
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_embeddings, as_enrolment, as_trials
from dskv.inputs.labels import SelectionOptions
from dskv.inputs.types import Condition, EmbeddingsLike, EnrolmentLike, TrialsLike
from dskv.metrics.costs import Cost, CostOptions
from dskv.options import takes_options
from dskv.reports.sweeps import AdaptationTable

# The paper's rows of unsupervised training, and the weight b of the cosine regulariser in each.
COSINE_WEIGHTS = {"S4": 100, "S5": 1000, "S6": 10_000}
logger = logging.getLogger("dskv")


@takes_options
def adaptation_table(
    backend: StartingModel,
    in_domain: EmbeddingsLike,
    enroll: EmbeddingsLike | None = None,
    test: EmbeddingsLike | None = None,
    *,
    enroll_map: EnrolmentLike | None = None,
    trials: TrialsLike | None = None,
    adapt_where: Condition | None = None,
    test_where: Condition | None = None,
    cost: CostOptions,
    selection: SelectionOptions,
) -> AdaptationTable:
    """Evaluate the systems of Wang and Koshinaka's Table 1, and the default adaptation.

    They are trained and measured at one cost, which is sre08 unless another is given.

    Parameters
    ----------
    backend
        The out-of-domain PLDA model.
    in_domain
        The in-domain vectors. They need labels, because one method is supervised and another is told the
        number of speakers.
    enroll
        The enrolment vectors. If you give only one of the two sets, its vectors are paired with each other.
    test
        The test vectors. To take them from the in-domain set, give `adapt_where` and `test_where` instead.
    enroll_map
        The segments that make up each enrolled model, as a spk2utt file or a table.
    trials
        A trial list or a key. By default every trial is scored.
    adapt_where
        Adapt only on the in-domain vectors that meet a condition, as in "split = train".
    test_where
        Test only on the vectors that meet a condition, as in "split = test".

    Returns
    -------
    Each system's result, by its name. The name says so if a method left the model unchanged.
    """
    is_split = test is None and all((adapt_where, test_where))
    if test is None and not is_split and (enroll is None or test_where):
        raise InputError(
            "name the test vectors, or split one file with "
            f"{option('adapt_where')} and {option('test_where')}"
        )
    chosen_cost = cost.chosen(DEFAULT_COST)
    start = as_backend(backend)
    if not start.is_llr:
        raise InputError(f"the table's actDCF needs a PLDA model without {option('norm')}, not {start}")

    labels = selection.read()

    def opened(vectors: EmbeddingsLike, role: str, condition: str | None = None) -> Embeddings:
        return labels.apply(as_embeddings(vectors, role), selection.where, condition)

    data = opened(in_domain, "the in-domain set", adapt_where)
    sides = [] if enroll is None else [opened(enroll, "the enrolment set")]
    tests = in_domain if is_split else test
    if tests is not None:
        sides.append(opened(tests, "the test set", test_where))
    labels.require_used()
    enrolment = None if enroll_map is None else as_enrolment(enroll_map)
    listed = None if trials is None else as_trials(trials)

    table = AdaptationTable()
    for name, system in _systems(start, data, chosen_cost):
        if system is not start and system.scorer is start.scorer:
            name += " (unchanged)"
        table[name] = system.score(*sides, enroll_map=enrolment, trials=listed).evaluate(cost=chosen_cost)
        logger.info("%s: actDCF %.3f", name, table[name].act_dcf)
    return table


def _systems(start: Backend, data: Embeddings, cost: Cost) -> Iterator[tuple[str, Backend]]:
    """Train the table's systems one by one."""
    speakers, _ = data.speaker_codes("the table's S2")
    yield "S1 generative PLDA", start
    yield "S2 supervised DT-PLDA", train_dt(start, data, cost=cost)
    yield "S3 mean shift, then DT-PLDA", adapt(start, data, "mean-shift", speakers=len(speakers), cost=cost)
    for row, weight in COSINE_WEIGHTS.items():
        adapted = adapt(start, data, "dt", cosine_weight=weight, cost=cost)
        yield f"{row} unsupervised DT-PLDA, b = {weight}", adapted
    yield "Default adaptation", adapt(start, data, cost=cost)
