"""Arguments of the commands that start from audio."""

from dskv.cli.arguments import options
from dskv.cli.arguments.parser import Command, Parser

AUDIO = "a folder of WAV, FLAC or SPHERE files, a wav.scp, or a store from dskv features"


def _reading(parser: Parser, *inputs: str) -> None:
    add = parser.add_argument_group("audio").add_argument
    add("--channel", metavar="N", help="of files with several: 1, 2, a, b, or a --metadata column of those")
    add("--skip-bad", action="store_true", help="name and leave out unreadable or silent recordings")
    options.labels(parser, *inputs)


def _features(parser: Parser, output: str = "the features' .zarr store") -> None:
    parser.add_argument("audio", help=AUDIO)
    options.output(parser, output)
    _reading(parser)
    add = parser.add_argument_group("features").add_argument
    add("--features", metavar="KIND", help="mfcc (default), plp or mgd")
    add("--sample-rate", type=int, metavar="HZ", help="default: the audio's lowest, within 8000 to 16000")
    add("--frame-ms", type=float, metavar="MS", help="frame length (default 25)")
    add("--shift-ms", type=float, metavar="MS", help="frame shift (default 10)")
    add("--cepstra", type=int, metavar="N", help="coefficients besides the energy (default 19)")
    add("--no-energy", dest="energy", action="store_false", default=None, help="leave out the log energy")
    add("--bands", type=int, metavar="N", help="mfcc, plp: mel bands (default 30)")
    add("--low-hz", type=float, metavar="HZ", help="lowest frequency (default 20)")
    add("--high-hz", type=float, metavar="HZ", help="highest frequency (default: half the sample rate)")
    add("--deltas", type=int, metavar="ORDER", help="0, 1 or 2 (default)")
    add("--vad-db", type=float, metavar="DB", help="speech is this near the loud frames (default 40); 0: all")
    add("--feature-norm", metavar="NAME", help="cmvn (default), mean, sliding-mean, gaussian or none")
    add("--norm-frames", type=int, metavar="N", help="window of sliding-mean and gaussian (default 301)")
    add("--mgd-alpha", type=float, metavar="A", help="mgd: power of the result (default 0.4)")
    add("--mgd-gamma", type=float, metavar="G", help="mgd: power of the smoothed spectrum (default 0.9)")
    add("--mgd-lifter", type=int, metavar="N", help="mgd: cepstra that smooth the spectrum (default 30)")
    options.computing(parser)


def _train_ubm(parser: Parser) -> None:
    parser.add_argument("--components", type=int, metavar="N", help="Gaussians (default 512)")
    parser.add_argument("--iterations", type=int, metavar="N", help="EM iterations (default 10)")
    _features(parser, "the model's .zarr store")


def _train_extractor(parser: Parser) -> None:
    add = parser.add_argument
    add("--components", type=int, metavar="N", help="Gaussians in the UBM (default 512)")
    add("--dim", type=int, metavar="N", help="dimensions of an i-vector (default 200)")
    add("--iterations", type=int, metavar="N", help="EM iterations for the matrix (default 10)")
    add("--ubm-iterations", type=int, metavar="N", help="EM iterations for the UBM (default 10)")
    add("--ubm", metavar="STORE", help="use this model's UBM and feature settings")
    add("--seed", type=int, metavar="N", help="the seed of the matrix's random start (default 0)")
    _features(parser, "the extractor's .zarr store")


def _extract(parser: Parser) -> None:
    parser.add_argument("audio", help=AUDIO)
    parser.add_argument("--model", required=True, metavar="STORE", help="from dskv train-extractor")
    options.output(parser, f"the i-vectors: {options.EMBEDDINGS}")
    _reading(parser)
    options.computing(parser)


def _score_gmm(parser: Parser) -> None:
    add = parser.add_argument
    add("enroll", help=f"enrolment audio: {AUDIO}")
    add("test", nargs="?", help="test audio (default: the same set, each pair once)")
    text = "a UBM or an extractor; repeat it to switch between streams"
    add("--model", required=True, action="append", metavar="STORE", help=text)
    options.score_output(parser)
    add("--relevance", type=float, metavar="R", help="MAP's relevance factor (default 16)")
    add("--top-components", type=int, metavar="K", help="Gaussians scored for each frame (default 5)")
    add("--cohort", metavar="AUDIO", help="T-normalise, with a model for each of these recordings")
    text = "switching: W x divergence + (1 - W) x information (default 0.5)"
    add("--kl-weight", type=float, metavar="W", help=text)
    add("--choices", metavar="FILE", help="switching: write each model's measures and choice as a table")
    parser.writes("choices")
    options.trials(parser)
    _reading(parser, "enroll", "test", "cohort")
    options.computing(parser)


COMMANDS = (
    Command(
        "features",
        "audio:features",
        _features,
        "compute and store MFCC, PLP or MGD features",
        "train/wav.scp --features plp -o features.zarr",
    ),
    Command(
        "train-ubm",
        "audio:train_ubm",
        _train_ubm,
        "fit a universal background model to audio",
        "train/wav.scp --components 1024 -o ubm.zarr",
    ),
    Command(
        "train-extractor",
        "audio:train_extractor",
        _train_extractor,
        "fit an i-vector extractor to audio",
        "train/wav.scp --components 1024 --dim 400 -o extractor.zarr",
    ),
    Command(
        "extract",
        "audio:extract",
        _extract,
        "compute an i-vector for each recording",
        "test/wav.scp --model extractor.zarr -o ivectors.zarr",
    ),
    Command(
        "score-gmm",
        "audio:score_gmm",
        _score_gmm,
        "score audio by MAP-adapted mixtures (GMM-UBM)",
        "enroll/ test/ --model ubm.zarr --enroll-map spk2utt -o scores.txt",
    ),
)
