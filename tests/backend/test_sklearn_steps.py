import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA, KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    Normalizer,
    PowerTransformer,
    StandardScaler,
)

import dskv

DEV, TEST = dskv.simulate(40, 6, 12), dskv.simulate(10, 4, 12, seed=1)
AFFINE = [
    PCA(5, whiten=True),
    StandardScaler(copy=False),
    LinearDiscriminantAnalysis(n_components=4),
    make_pipeline(MinMaxScaler(), PCA(6)),
]
OTHERS = [
    Normalizer(),
    MinMaxScaler(clip=True),
    KernelPCA(6, kernel="rbf", random_state=0),
    PowerTransformer(),
    FunctionTransformer(lambda vectors: np.clip(vectors, -50, 50)),
]


def by_scikit_learn(transformer, dev=DEV, test=TEST):
    fitted = clone(transformer).fit(dev.vector.values.astype(float), dev.speaker.values)
    return fitted.transform(test.vector.values.astype(float))


@pytest.mark.parametrize("transformer", AFFINE, ids=lambda each: type(each).__name__)
def test_an_affine_transformer_is_saved_as_arrays(transformer, tmp_path):
    dskv.train(DEV, transformer).save(tmp_path / "model.zarr")
    found = dskv.load(tmp_path / "model.zarr").transform(TEST).vector.values
    assert np.allclose(found, by_scikit_learn(transformer), atol=1e-10)
    assert not hasattr(transformer, "n_features_in_")


@pytest.mark.parametrize("transformer", OTHERS, ids=lambda each: type(each).__name__)
def test_any_other_works_but_refuses_to_be_saved(transformer, tmp_path):
    backend = dskv.train(DEV, [transformer])
    assert np.allclose(backend.transform(TEST).vector.values, by_scikit_learn(transformer))
    with pytest.raises(dskv.InputError, match=f"{type(transformer).__name__} is not affine"):
        backend.save(tmp_path / "model.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("transformer", [MinMaxScaler(), Normalizer()], ids=str)
def test_later_steps_are_fitted_on_its_output(transformer):
    backend = dskv.train(DEV, ["whiten", transformer, "lda:5"], "plda", shrinkage=0)
    whiten = dskv.train(DEV, "whiten")
    dev, test = (whiten.transform(each) for each in (DEV, TEST))
    dev, test = (
        dskv.embeddings(by_scikit_learn(transformer, dev, each), speakers=each.speaker.values)
        for each in (dev, test)
    )
    expected = dskv.train(dev, "lda:5", "plda", shrinkage=0).score(test, test).to_numpy()
    assert np.allclose(backend.score(TEST, TEST).to_numpy(), expected, atol=1e-3)


def test_a_transformer_of_positive_vectors_is_not_probed_out_of_its_range():
    positive = dskv.embeddings(np.exp(DEV.vector.values / 4), speakers=DEV.speaker.values)
    for transformer in (PowerTransformer("box-cox"), FunctionTransformer(np.log)):
        found = dskv.train(positive, transformer).transform(positive).vector.values
        assert np.allclose(found, by_scikit_learn(transformer, positive, positive))


def test_a_vector_that_becomes_nan_is_named():
    backend = dskv.train(
        DEV, FunctionTransformer(lambda vectors: np.where(vectors > 1e3, np.nan, vectors**2))
    )
    vectors = dskv.embeddings([[1.0] * 12, [1e4] * 12], ["good", "bad"])
    with pytest.raises(dskv.InputError, match=r"'bad'.* NaN or infinite in the step FunctionTransformer"):
        backend.transform(vectors)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (
            LinearDiscriminantAnalysis(),
            "cannot fit the step LinearDiscriminantAnalysis.*without speaker labels",
        ),
        (PCA, r"give an instance, as PCA\(\)"),
        (3, "a step must be a name.*not int"),
    ],
)
def test_a_wrong_step_is_explained(step, message):
    with pytest.raises(dskv.InputError, match=message):
        dskv.train(DEV.vector.values, [step])


def test_kaldis_files_hold_only_an_affine_transformer(tmp_path):
    files = [tmp_path / name for name in ("mean", "transform", "plda")]
    with pytest.raises(dskv.InputError, match="cannot hold the step Normalizer"):
        dskv.train(DEV, Normalizer(), "plda", shrinkage=0).export_kaldi(*files)
    backend = dskv.train(DEV, [MinMaxScaler(), "center", "length-norm"], "plda", kaldi_conventions=True)
    backend.export_kaldi(*files)
    imported = dskv.import_kaldi(*files).score(TEST, TEST).to_numpy()
    assert np.allclose(imported, backend.score(TEST, TEST).to_numpy(), atol=1e-3)


def test_it_runs_on_worker_processes(on_two_workers):
    steps = [FunctionTransformer(lambda vectors: np.tanh(vectors / 3)), "center"]
    expected = dskv.train(DEV, steps, "plda", shrinkage=0).score(TEST, TEST).to_numpy()
    with on_two_workers():
        assert np.array_equal(
            dskv.train(DEV, steps, "plda", shrinkage=0).score(TEST, TEST).to_numpy(), expected
        )
