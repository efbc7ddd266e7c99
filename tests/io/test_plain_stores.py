"""Stores that xarray wrote or added to."""

import json
import shutil

import numpy as np
import pytest
import xarray
import zarr

import dskv
from dskv.engine.fingerprints import fingerprint
from dskv.inputs.conversion import as_embeddings
from dskv.io.stores import zarr_arrays

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
DATA = dskv.simulate(10, 4, 6).assign(room=("segment", np.arange(40) % 3 + 1))
FIRST, REST = DATA.isel(segment=slice(25)), DATA.isel(segment=slice(25, None))
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])


def assert_holds(path, expected):
    found = dskv.read_embeddings(path)
    assert set(found.variables) == set(expected.variables)
    for name in expected.variables:
        assert found[name].values.tolist() == expected[name].values.tolist()


@both_formats
def test_a_plain_store_opens_lazily_and_grows(zarr_format, tmp_path, cli):
    path = tmp_path / "plain"
    FIRST.to_zarr(path, zarr_format=zarr_format, encoding={"vector": {"chunks": (7, 4)}})
    before = dskv.read_embeddings(path)
    assert before.vector.chunks
    assert_holds(path, FIRST)
    # This leaves the consolidated list of arrays out of date.
    REST.to_zarr(path, append_dim="segment", consolidated=False)
    with pytest.raises(dskv.InputError, match="open it again"):
        before.vector.compute()
    assert_holds(path, DATA)
    facts = dskv.info(path, verify=True).to_dict()
    assert (facts["vectors"], facts["container"]) == (40, "a plain Zarr store")
    cli("score", path, "-o", tmp_path / "scores.zarr")
    expected = dskv.Backend().score(DATA).to_numpy()
    assert np.array_equal(dskv.read_scores(tmp_path / "scores.zarr").to_numpy(), expected, equal_nan=True)
    assert "never replaced" in cli.error("score", tmp_path / "plain", "-o", path, "--overwrite")


@pytest.mark.parametrize("keeps_record", [False, True])
@pytest.mark.parametrize("change", ["rows", "column"])
def test_our_own_store_grows(change, keeps_record, tmp_path):
    path = tmp_path / "own.zarr"
    dskv.save_embeddings(FIRST if change == "rows" else DATA.drop_vars("room"), path)
    attrs = xarray.open_zarr(path, consolidated=False).attrs if keeps_record else {}
    if change == "rows":
        REST.assign_attrs(attrs).to_zarr(path, append_dim="segment", consolidated=False)
    else:
        DATA[["room"]].assign_attrs(attrs).to_zarr(path, mode="a", consolidated=False)
    assert_holds(path, DATA)


def test_a_record_that_xarray_copied_is_not_believed(tmp_path):
    dskv.save_embeddings(DATA, tmp_path / "own.zarr")
    copy = xarray.open_zarr(tmp_path / "own.zarr", consolidated=False).drop_encoding().drop_vars("room")
    copy.to_zarr(tmp_path / "copy.zarr")
    assert_holds(tmp_path / "copy.zarr", DATA.drop_vars("room"))


@both_formats
def test_packed_transposed_vectors_and_numbered_ids_read_as_in_xarray(zarr_format, tmp_path):
    numbered = DATA.assign(speaker=("segment", np.arange(40) // 4)).assign_coords(segment=np.arange(40) + 7)
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 0.5, "_FillValue": -32768}
    numbered.transpose().to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format, encoding={"vector": packing})
    decoded = xarray.open_zarr(tmp_path / "a.zarr").load()
    as_text = {name: ("segment", decoded[name].values.astype(str)) for name in ("segment", "speaker")}
    assert_holds(tmp_path / "a.zarr", decoded.transpose("segment", "dim").assign(as_text))


def test_an_edit_in_place_changes_the_fingerprint(tmp_path):
    path = tmp_path / "a.zarr"
    DATA.to_zarr(path)
    before = fingerprint(as_embeddings(path, ""))
    assert fingerprint(as_embeddings(path, "")) == before
    (-FIRST[["vector"]]).drop_vars("segment").to_zarr(path, region={"segment": slice(25)})
    assert fingerprint(as_embeddings(path, "")) != before


@both_formats
def test_a_lost_chunk_is_never_read_in_silence(zarr_format, tmp_path, caplog):
    whole = tmp_path / "whole.zarr"
    # Half of an integer vector would read as zeros, and the vector would look sound.
    chunks = {"vector": {"chunks": (20, 3)}, "segment": {"chunks": 39}, "room": {"chunks": 20}}
    DATA.assign(vector=(DATA.vector * 9).astype("i1")).to_zarr(
        whole, zarr_format=zarr_format, encoding=chunks
    )
    for name, chunk in (("vector", "1.1"), ("segment", "1"), ("room", "1")):
        copy = shutil.copytree(whole, tmp_path / f"{name}.zarr")
        (copy / name / (chunk if zarr_format == 2 else "c/" + chunk.replace(".", "/"))).unlink()
        if name == "room":
            dskv.info(copy)
            assert "a chunk of 'room' is absent" in caplog.text
        else:
            with pytest.raises(dskv.InputError, match=f"damaged.*'{name}'"):
                dskv.info(copy, verify=True)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_chunk_that_is_lost_from_a_shard_is_an_error(dtype, tmp_path):
    data = DATA.assign(vector=(DATA.vector * 9).astype(dtype))
    data.vector[0, 0], data.vector[20:, 3:] = 127, 0
    encoding = {"vector": {"chunks": (20, 3), "shards": (40, 6), "fill_value": 0, "_FillValue": None}}
    data.to_zarr(tmp_path / "a.zarr", encoding=encoding, write_empty_chunks=True)
    assert_holds(tmp_path / "a.zarr", data)
    zarr.open_array(tmp_path / "a.zarr/vector")[20:, 3:] = 0  # This takes the chunk out of its shard.
    with pytest.raises(dskv.InputError, match="inside a shard is missing"):
        dskv.info(tmp_path / "a.zarr", verify=True)


def test_a_copy_with_the_same_times_is_not_taken_for_the_store(tmp_path):
    DATA.to_zarr(tmp_path / "a.zarr")
    opened = dskv.read_embeddings(tmp_path / "a.zarr")
    shutil.copytree((tmp_path / "a.zarr").rename(tmp_path / "b.zarr"), tmp_path / "a.zarr")
    with pytest.raises(dskv.InputError, match="open it again"):
        opened.vector.compute()


def test_tall_chunks_get_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("dskv.io.stores.plain.MOST_CHUNK_ROWS", 30)
    DATA.to_zarr(tmp_path / "a.zarr")
    dskv.info(tmp_path / "a.zarr")
    assert "chunks of 40 vectors" in caplog.text


def test_half_written_stores_are_refused(tmp_path, monkeypatch):
    FIRST.to_zarr(tmp_path / "cut.zarr")
    REST[["vector"]].to_zarr(tmp_path / "cut.zarr", append_dim="segment")
    with pytest.raises(dskv.InputError, match="incomplete or damaged"):
        dskv.read_embeddings(tmp_path / "cut.zarr")

    create_array = zarr_arrays.create_array

    def copy_before_the_metadata(location, name, *rest):
        if name == "speaker":
            shutil.copytree(location, tmp_path / "half.zarr")
        create_array(location, name, *rest)

    monkeypatch.setattr(zarr_arrays, "create_array", copy_before_the_metadata)
    monkeypatch.setattr("dskv.io.stores.store.CHUNK_BYTES", 512)
    dskv.save_embeddings(DATA, tmp_path / "own.zarr")
    with pytest.raises(dskv.InputError, match="never completed"):
        dskv.read_embeddings(tmp_path / "half.zarr")


def test_a_store_of_other_variables_or_of_pickles_is_refused(tmp_path):
    DATA.rename(vector="embedding").to_zarr(tmp_path / "other.zarr")
    with pytest.raises(dskv.InputError, match=r"vector\(segment, dim\)"):
        dskv.read_embeddings(tmp_path / "other.zarr")
    DATA.to_zarr(tmp_path / "pickled.zarr", zarr_format=2)
    description = tmp_path / "pickled.zarr/room/.zarray"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"compressor": {"id": "pickle"}}))
    with pytest.raises(dskv.InputError, match="pickled data"):
        dskv.read_embeddings(tmp_path / "pickled.zarr")
