"""Comparing systems, and the report."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dskv.api.combining import system_names
from dskv.api.inputs import Paths, is_path
from dskv.api.scores import Scores, read_scores
from dskv.api.studies import Study
from dskv.data.output import PathLike, check_output
from dskv.data.store import is_store, open_store
from dskv.errors import InputError, require_choice
from dskv.metrics.analysis import Analysis
from dskv.metrics.conditions import By
from dskv.metrics.costs import Cost, choose_cost
from dskv.metrics.intervals import DRAWS, FEWEST_UNITS, Bootstrap
from dskv.metrics.result import FALSE_ALARM_RATES
from dskv.reports.comparison import SystemComparison
from dskv.scoring.sources import Comparison, ListedSource, StoredGrid

if TYPE_CHECKING:
    from dskv.reports.page import Report

Systems = Mapping[str, Any] | Sequence[PathLike] | PathLike | Scores


def compare(systems: Systems, key: Any = None, **options: Any) -> SystemComparison:
    """Measure systems on the same trials and the same bootstrap draws, and test each against a baseline.

    `systems` maps names to `Scores` or paths, or is a list of paths. `baseline` names one (default: the
    first). The other options are those of `Scores.evaluate`, but intervals are on unless `ci=False`.

    >>> import dskv
    >>> dev, test = dskv.simulate(300, 8, 30), dskv.simulate(80, 6, 30, seed=1)
    >>> plda = dskv.train(dev, "center", "plda")
    >>> found = compare({"cosine": dskv.Backend().score(test), "plda": plda.score(test)})
    >>> found.differences["plda"]["eer"].is_significant
    True
    """
    return _study(systems, key, False, **options)[1]


def report(
    systems: Systems,
    path: PathLike | None = None,
    key: Any = None,
    *,
    title: str = "Speaker verification report",
    overwrite: bool = False,
    **options: Any,
) -> "Report":
    """Write one self-contained HTML page to `path`, if given. The options are those of `compare`.

    What it returns renders in Jupyter, draws the plots, and holds the `comparison`.
    """
    from dskv.reports.page import Report

    if path is not None:
        check_output(path, overwrite)
    study, comparison, analyses = _study(systems, key, True, **options)
    made = Report(
        title, comparison, analyses, {name: _facts(scores) for name, scores in study.systems.items()}
    )
    if path is not None:
        made.save(path, overwrite=overwrite)
    return made


def _study(
    systems: Systems,
    key: Any,
    with_details: bool,
    /,
    *,
    baseline: str | None = None,
    cost: str | Cost | None = None,
    p_target: float | Sequence[float] | None = None,
    c_miss: float | None = None,
    c_fa: float | None = None,
    fa_rates: Sequence[float] = FALSE_ALARM_RATES,
    by: By = None,
    ci: bool | float | None = None,
    draws: int = DRAWS,
    seed: int = 0,
    utt2spk: Paths = None,
    metadata: Paths = None,
) -> tuple[Study, SystemComparison, dict[str, Analysis]]:
    chosen, named = choose_cost(cost, p_target, c_miss, c_fa), name_systems(systems)
    bootstrap = Bootstrap.chosen(True if ci is None else ci, draws, seed)
    baseline = next(iter(named)) if baseline is None else require_choice(baseline, named, "baseline")
    opened = {name: _opened(name, scores) for name, scores in named.items()}
    study, remarks = Study.of(opened, key, utt2spk, metadata), []
    if ci is None and study.count_units() < FEWEST_UNITS:
        bootstrap = None
        remarks.append(
            f"There are no intervals, which need at least {FEWEST_UNITS} named speakers or models."
        )
    elif bootstrap and not study.has_test_speakers:
        remarks.append(
            "The tests have no speaker labels and were not resampled: intervals may be too narrow."
        )
    analyses = {name: study.analyse(name, chosen, fa_rates, by, bootstrap, with_details) for name in named}
    results = {name: analysis.result for name, analysis in analyses.items()}
    return study, SystemComparison(results, baseline, tuple(remarks)), analyses


def name_systems(systems: Systems) -> dict[str, Any]:
    if isinstance(systems, Scores):
        return {"scores": systems}
    if isinstance(systems, Mapping):
        named = {str(name): scores for name, scores in systems.items()}
    else:
        listed: Any = [systems] if is_path(systems) else systems
        named = dict(zip(system_names(listed), listed, strict=True))
    if not named:
        raise InputError("there is no system to measure")
    return named


def _opened(name: str, scores: Any) -> Scores:
    scores = read_scores(scores) if is_path(scores) else scores
    if not isinstance(scores, Scores):
        raise InputError(f"the system {name!r} must be Scores or a path, not {type(scores).__name__}")
    return scores


def _facts(scores: Scores) -> dict[str, str]:
    about = scores.source.about
    facts = {"Source": about.origin, "Trials": scores.summary()}
    if isinstance(scores.source, Comparison):
        facts["Source"] = f"{scores.source.models.origin} against {about.origin}"
    elif is_store(about.origin) and isinstance(scores.source, StoredGrid | ListedSource):
        facts |= {
            f"Store: {name}": str(value)
            for name, value in open_store(about.origin).record["made_by"].items()
            if value
        }
    facts |= {
        name.replace("_", " ").capitalize(): str(value) for name, value in about.system.items() if value
    }
    kinds = {True: "yes", False: "no", None: "not recorded; read as such for actDCF and Cllr"}
    return facts | {"Likelihood ratios": kinds[about.is_llr]}
