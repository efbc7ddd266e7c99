from . import experiment as experiment
from .adaptation.adapting import adapt, interpolate, train_dt
from .adaptation.base import Adaptation, AdaptationResult
from .adaptation.comparing import adaptation_table
from .adaptation.finding import find_speakers
from .adaptation.found_speakers import FoundSpeakers
from .auditing.auditing import audit
from .auditing.findings import Audit
from .backend.backend import Backend, sweep
from .backend.gallery import Gallery, Identification
from .backend.other_tools import import_kaldi, import_wespeaker
from .backend.prepared import Prepared
from .backend.scorers.base import Batch, Scorer, ScorerTrainer, UntrainedScorer
from .backend.statistics import Statistics
from .backend.steps import Center, Lda, LengthNorm, Step, Wccn, Whiten
from .backend.train_and_score import score
from .backend.training import train
from .backend.training_data import TrainingData
from .backend.transforms import Projection, Transform, project
from .backend.verifying import Verification
from .clusters.choosing import cluster
from .combining.concatenation import concatenate
from .combining.fusion import Fusion, calibrate, fuse
from .combining.model_calibration import calibrate_model
from .combining.streams import score_streams
from .combining.switching import switch
from .conformance.adaptations import check_adaptation
from .conformance.metrics import check_metric
from .conformance.scorers import check_scorer
from .conformance.transforms import check_transform
from .data.id_rewriting import rewrite_ids
from .errors import InputError
from .file_tools.converting import convert
from .file_tools.describing import info
from .file_tools.loading import load
from .frontend.gmm_scoring import score_gmm
from .frontend.ivectors import compute_features, extract, train_extractor, train_ubm
from .inputs.reading import (
    embeddings,
    read_embeddings,
    read_enroll_map,
    read_trials,
    save_embeddings,
    simulate,
    table,
)
from .metrics.costs import Cost, CostOptions
from .metrics.counts import Counts, DrawnCounts
from .metrics.definitions import Metric
from .options import Option, Options
from .registry import register
from .reports.file_info import FileInfo
from .reports.operating_points import ErrorRate, OperatingPoint
from .reports.plots import plot_bayes_error, plot_det, plot_fairness
from .reports.result import Result
from .scoring.compare_systems import compare, rank, report
from .scoring.evaluate_given import evaluate
from .scoring.given_scores import scores
from .scoring.hits import Hits
from .scoring.planning import Plan
from .scoring.scores import Scores, read_scores
from .scoring.search import Matches
from .scoring.submissions import check_submissions
from .trial_lists.making import trials
from .trial_lists.saving import save_trials
from .version import __version__

__all__ = [
    "Adaptation",
    "AdaptationResult",
    "Audit",
    "Backend",
    "Batch",
    "Center",
    "Cost",
    "CostOptions",
    "Counts",
    "DrawnCounts",
    "ErrorRate",
    "FileInfo",
    "FoundSpeakers",
    "Fusion",
    "Gallery",
    "Hits",
    "Identification",
    "InputError",
    "Lda",
    "LengthNorm",
    "Matches",
    "Metric",
    "OperatingPoint",
    "Option",
    "Options",
    "Plan",
    "Prepared",
    "Projection",
    "Result",
    "Scorer",
    "ScorerTrainer",
    "Scores",
    "Statistics",
    "Step",
    "TrainingData",
    "Transform",
    "UntrainedScorer",
    "Verification",
    "Wccn",
    "Whiten",
    "__version__",
    "adapt",
    "adaptation_table",
    "audit",
    "calibrate",
    "calibrate_model",
    "check_adaptation",
    "check_metric",
    "check_scorer",
    "check_submissions",
    "check_transform",
    "cluster",
    "compare",
    "compute_features",
    "concatenate",
    "convert",
    "embeddings",
    "evaluate",
    "extract",
    "find_speakers",
    "fuse",
    "import_kaldi",
    "import_wespeaker",
    "info",
    "interpolate",
    "load",
    "plot_bayes_error",
    "plot_det",
    "plot_fairness",
    "project",
    "rank",
    "read_embeddings",
    "read_enroll_map",
    "read_scores",
    "read_trials",
    "register",
    "report",
    "rewrite_ids",
    "save_embeddings",
    "save_trials",
    "score",
    "score_gmm",
    "score_streams",
    "scores",
    "simulate",
    "sweep",
    "switch",
    "table",
    "train",
    "train_dt",
    "train_extractor",
    "train_ubm",
    "trials",
]
