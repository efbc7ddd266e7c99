"""From audio to features, background models and i-vectors."""

from typing import TYPE_CHECKING, Annotated

from dskv.frontend.models import Extractor, FeatureSettings, Ubm
from dskv.frontend.speech import Features
from dskv.frontend.speech_inputs import AudioLike, AudioOptions, ModelLike, as_extractor, as_ubm
from dskv.inputs.datasets import embeddings_dataset
from dskv.options import Option, takes_options
from dskv.threads import one_blas_thread

if TYPE_CHECKING:
    import xarray

Components = Annotated[int, Option(least=1, most=8192)]
Iterations = Annotated[int, Option(least=1, most=1000)]
COMPONENTS, ITERATIONS = 512, 10


@takes_options
def compute_features(audio: AudioLike, settings: FeatureSettings, *, reading: AudioOptions) -> Features:
    """Compute the features of each recording's frames of speech.

    Parameters
    ----------
    audio
        A folder of WAV, FLAC or SPHERE files, a wav.scp, or a store of features.

        A mapping from ids to paths, or to matrices of frames, also serves.

    Returns
    -------
    The features. `result[id]` is one recording's matrix of frames, and `result.save(path)` writes a store.
    """
    return reading.reader().for_training(audio, settings).features()


@takes_options
@one_blas_thread()
def train_ubm(
    audio: AudioLike,
    settings: FeatureSettings,
    *,
    components: Components = COMPONENTS,
    iterations: Iterations = ITERATIONS,
    reading: AudioOptions,
) -> Ubm:
    """Fit a universal background model (UBM) with diagonal covariances. Training draws no random numbers.

    Parameters
    ----------
    audio
        A folder of WAV, FLAC or SPHERE files, a wav.scp, or a store of features.

        It may be anything that `compute_features` takes or returns.
    components
        The number of Gaussians.
    iterations
        The number of EM iterations.

    Returns
    -------
    The UBM, which remembers its feature settings. `result.save(path)` writes a store.
    """
    from dskv.frontend.ubm import fit_ubm

    return fit_ubm(reading.reader().for_training(audio, settings).features(), components, iterations)


@takes_options
@one_blas_thread()
def train_extractor(
    audio: AudioLike,
    settings: FeatureSettings,
    *,
    components: Components = COMPONENTS,
    dim: Annotated[int, Option(least=1, most=1024)] = 200,
    iterations: Iterations = ITERATIONS,
    ubm_iterations: Iterations = ITERATIONS,
    ubm: Annotated[ModelLike | None, Option(excludes=("components", "ubm_iterations"))] = None,
    seed: Annotated[int, Option(least=0, most=2**32 - 1)] = 0,
    reading: AudioOptions,
) -> Extractor:
    """Fit an i-vector extractor: a universal background model (UBM) and a total-variability matrix.

    Parameters
    ----------
    audio
        A folder of WAV, FLAC or SPHERE files, a wav.scp, or a store of features.

        It may be anything that `compute_features` takes or returns.
    components
        The number of Gaussians in the UBM.
    dim
        The dimension of an i-vector.
    iterations
        The number of EM iterations for the total variability matrix.
    ubm_iterations
        The number of EM iterations for the UBM.
    ubm
        A trained UBM or extractor, whose UBM and feature settings are kept.
    seed
        The random seed that initialises the total variability matrix.

    Returns
    -------
    The extractor, for `extract`. `result.save(path)` writes a store.

    Examples
    --------
    >>> import numpy as np
    >>> frames = dict(enumerate(np.random.default_rng(0).normal(size=(30, 50, 4))))
    >>> extract(frames, train_extractor(frames, components=4, dim=3))["vector"].shape
    (30, 3)
    """
    from dskv.frontend.ubm import fit_ubm
    from dskv.frontend.variability import fit_extractor, require_size

    reader = reading.reader()
    if ubm is None:
        speech = reader.for_training(audio, settings)
        require_size(components, speech.dim, dim)
        features = speech.features()
        mixture = fit_ubm(features, components, ubm_iterations)
    else:
        mixture = as_ubm(ubm)
        settings.require_met_by(mixture.settings, "the UBM")
        require_size(len(mixture.weights), mixture.means.shape[1], dim)
        speech = reader.for_model(audio, mixture)
        reader.require_used(speech)
        features = speech.features()
    return fit_extractor(features, mixture, dim, iterations, int(seed))


@takes_options
def extract(audio: AudioLike, model: ModelLike, *, reading: AudioOptions) -> "xarray.Dataset":
    """Compute an i-vector for each recording.

    Parameters
    ----------
    audio
        A folder of WAV, FLAC or SPHERE files, a wav.scp, or a store of features.

        It may be anything that `compute_features` takes or returns.
    model
        A trained extractor.

    Returns
    -------
    Embeddings, as `read_embeddings` gives them, with each recording's `duration` and `speech_duration` in
    seconds.
    """
    from dskv.frontend.variability import extract_ivectors

    extractor = as_extractor(model)
    reader = reading.reader()
    speech = reader.for_model(audio, extractor.ubm)
    reader.require_used(speech)
    return embeddings_dataset(extract_ivectors(speech, extractor))
