"""Earlier releases' files still open, and doctored ones are refused before they can do harm."""

import io
import json
import zipfile

import numpy as np
import pytest
from fixtures.make import ANSWERS, FILES, FOLDER
from numpy.testing import assert_allclose

import tdlab as td
from tdlab.archive import FORMAT_VERSION

# `td.load` opens neither of the first two, and traces of fewer inputs are as good as any.
OF_FIXED_SHAPE = [name for name in FILES if name not in ("task", "sweep-checkpoint", "traces")]
HUGE = 10**13


@pytest.mark.parametrize("name", FILES)
def test_a_stored_file_gives_its_answers(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, answer = FILES[name]
    assert_allclose(answer(FOLDER / f"{name}.npz"), json.loads(ANSWERS.read_text())[name], rtol=1e-6, atol=1e-9)


def contents(name):
    with np.load(FOLDER / f"{name}.npz") as members:
        arrays = dict(members)
    return json.loads(arrays.pop("tdlab").tobytes()), arrays


@pytest.fixture
def refusal(tmp_path):
    """Why a file with these contents is refused, which is never that memory ran out."""

    def of(description, arrays, write=np.savez, claim=None):
        write(path := tmp_path / "m.npz", tdlab=np.frombuffer(json.dumps(description).encode(), np.uint8), **arrays)
        if claim:
            header = io.BytesIO()
            np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": claim})
            with zipfile.ZipFile(path, "a") as archive:
                archive.writestr("0/weights.npy", header.getvalue())
        with pytest.raises(td.InputError) as caught:
            td.load(path)
        assert not isinstance(caught.value.__cause__, MemoryError)
        return str(caught.value)

    return of


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_later_format_is_refused_whatever_it_holds(refusal, write):
    assert "Upgrade tdlab" in refusal({"format": FORMAT_VERSION + 1}, {"text": np.array(["new"] * 10**4)}, write)


def test_a_file_that_unpacks_to_more_than_its_size(refusal):
    description, arrays = contents("dense")
    assert "compressed" in refusal(description, arrays | {"padding": np.zeros(10**5)}, np.savez_compressed)


@pytest.mark.parametrize("shape", [(HUGE,), (3, HUGE), (0, HUGE)])
def test_an_array_that_claims_a_huge_shape(refusal, shape):
    description, arrays = contents("dense")
    del arrays["0/weights"]
    assert "more than the file holds" in refusal(description, arrays, claim=shape)


@pytest.mark.parametrize(
    ("name", "claim"),
    [
        *((name, {"shape": [HUGE]}) for name in ("dense", "sparse", "least-squares-sparse", "swift-sparse")),
        ("many-predictions", {"shape": [3, HUGE]}),
        ("sparse", {"shape": [3, HUGE], "states": HUGE}),
        ("stream-checkpoint", {"signals": HUGE}),
        ("stream-checkpoint", {"signals": 10**5, "horizons": list(range(2, 10**4))}),
        ("mapped-values", {"feature_map": {"map": "tiles", "settings": {"size": HUGE}}}),
    ],
)
def test_a_description_that_claims_a_huge_size(refusal, name, claim):
    description, arrays = contents(name)
    assert "damaged" in refusal(description | claim, arrays)


@pytest.mark.parametrize("name", OF_FIXED_SHAPE)
def test_any_array_of_another_shape(refusal, name):
    description, arrays = contents(name)
    for member, array in arrays.items():
        if array.ndim and len(array) > 1:
            assert "damaged" in refusal(description, arrays | {member: array[:-1]}), member


@pytest.mark.parametrize(
    ("name", "member"),
    [
        ("least-squares-sparse", "0/a0.indices"),
        ("least-squares-sparse", "0/c0.indptr"),
        ("waiting-rows", "0/waiting/features.indices"),
        ("swift-sparse", "0/owners"),
    ],
)
@pytest.mark.parametrize("index", [-1, 2_000_000_000])
def test_an_index_out_of_range(refusal, name, member, index):
    description, arrays = contents(name)
    arrays[member][1] = index
    assert "damaged" in refusal(description, arrays)


@pytest.mark.parametrize(
    ("name", "member"), [("dense", "0/weights"), ("swift", "0/table"), ("least-squares-recursive", "0/inverse")]
)
@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_weights_that_could_not_hold_an_update(refusal, name, member, dtype):
    description, arrays = contents(name)
    assert "damaged" in refusal(description, arrays | {member: arrays[member].astype(dtype)})
