"""Arguments of the commands that start from audio."""

from argparse import ArgumentParser

from dskv.cli.arguments import options
from dskv.cli.arguments.options import NewCommand

AUDIO = "a folder of WAV, FLAC or SPHERE files, a wav.scp, or a store from dskv features"


def add_commands(command: NewCommand) -> None:
    features = command("features", "audio:features", "compute and store MFCC, PLP or MGD features")
    _training(features, "the features' .zarr store")

    ubm = command("train-ubm", "audio:train_ubm", "fit a universal background model to audio")
    _training(ubm, "the model's .zarr store")
    ubm.add_argument("--components", type=int, metavar="N", help="Gaussians (default 512)")
    ubm.add_argument("--iterations", type=int, metavar="N", help="EM iterations (default 10)")

    extractor = command("train-extractor", "audio:train_extractor", "fit an i-vector extractor to audio")
    _training(extractor, "the extractor's .zarr store")
    add = extractor.add_argument
    add("--components", type=int, metavar="N", help="Gaussians in the UBM (default 512)")
    add("--dim", type=int, metavar="N", help="dimensions of an i-vector (default 200)")
    add("--iterations", type=int, metavar="N", help="EM iterations for the matrix (default 10)")
    add("--ubm-iterations", type=int, metavar="N", help="EM iterations for the UBM (default 10)")
    add("--ubm", metavar="STORE", help="use this model's UBM and feature settings")
    add("--seed", type=int, help="of the matrix's random start (default 0)")

    extract = command("extract", "audio:extract", "compute an i-vector for each recording")
    extract.add_argument("audio", help=AUDIO)
    extract.add_argument("--model", required=True, metavar="STORE", help="from dskv train-extractor")
    options.output(extract, "a .zarr store, or .ark, .scp, .npy, .npz or a table")
    _reading(extract)

    gmm = command("score-gmm", "audio:score_gmm", "score audio by MAP-adapted mixtures (GMM-UBM)")
    add = gmm.add_argument
    add("enroll", help=AUDIO)
    add("test", nargs="?", help="test audio (default: the same set, each pair once)")
    add(
        "--model",
        required=True,
        action="append",
        metavar="STORE",
        help="a UBM or extractor; repeat to switch",
    )
    add("--trials", metavar="FILE", help="a trial list or key (default: all trials)")
    grouping = gmm.add_mutually_exclusive_group().add_argument
    grouping("--enroll-map", metavar="FILE", help="models of several recordings: spk2utt or a table")
    grouping("--enroll-speakers", action="store_true", help="one model for each enrolment speaker")
    add("--relevance", type=float, metavar="R", help="MAP's relevance factor (default 16)")
    add("--top-components", type=int, metavar="K", help="Gaussians scored for each frame (default 5)")
    add("--cohort", metavar="AUDIO", help="T-normalise, with a model for each of these recordings")
    add(
        "--kl-weight", type=float, metavar="W", help="switching: W x KL + (1 - W) x information (default 0.5)"
    )
    add("--choices", metavar="FILE", help="switching: write each model's measures and choice as a table")
    options.output(gmm, "scores: .zarr, .parquet, or else Kaldi-style text")
    options.written(gmm, "choices")
    options.layout(gmm, "the trial list")
    _reading(gmm, "enroll", "test", "cohort")


def _reading(parser: ArgumentParser, *sides: str) -> None:
    add = parser.add_argument_group("audio").add_argument
    add("--channel", metavar="N", help="of files with several: 1, 2, a, b, or a --metadata column of those")
    add("--skip-bad", action="store_true", help="name and leave out unreadable or silent recordings")
    options.labels(parser, *sides)


def _training(parser: ArgumentParser, output: str) -> None:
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
    add("--bands", type=int, metavar="N", help="mel bands of MFCC and PLP (default 30)")
    add("--low-hz", type=float, metavar="HZ", help="lowest frequency (default 20)")
    add("--high-hz", type=float, metavar="HZ", help="highest frequency (default: half the sample rate)")
    add("--deltas", type=int, metavar="ORDER", help="0, 1 or 2 (default)")
    add("--vad-db", type=float, metavar="DB", help="speech is this near the loud frames (default 40); 0: all")
    add("--feature-norm", metavar="NAME", help="cmvn (default), mean, sliding-mean, gaussian or none")
    add("--norm-frames", type=int, metavar="N", help="window of sliding-mean and gaussian (default 301)")
    add("--mgd-alpha", type=float, metavar="A", help="MGD: power of the result (default 0.4)")
    add("--mgd-gamma", type=float, metavar="G", help="MGD: power of the smoothed spectrum (default 0.9)")
    add("--mgd-lifter", type=int, metavar="N", help="MGD: cepstra that smooth the spectrum (default 30)")
