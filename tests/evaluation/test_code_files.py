import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from retrieval import InputError
from retrieval.evaluation.code_files import read_codes

RNG = np.random.default_rng(0)
VALUES = [RNG.normal(size=(count, 24)) for count in (7, 30)]
LABELS = [RNG.random((count, 5)) < 0.4 for count in (7, 30)]
NAMES = ("query_codes", "database_codes", "query_labels", "database_labels")


def save(path, codes=VALUES, labels=LABELS, names=NAMES, **others):
    arrays = dict(zip(names, [*codes, *labels], strict=True)) | others
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.stem == "v73":
        with h5py.File(path, "w", userblock_size=512) as file:
            file.update({name: array.T for name, array in arrays.items()})
    else:
        scipy.io.savemat(path, arrays)
    return path


def assert_same(file):
    for side in range(2):
        signs = np.unpackbits(file.codes[side], axis=1, bitorder="little")[:, : file.bits]
        np.testing.assert_array_equal(signs, VALUES[side] > 0)
        np.testing.assert_array_equal(file.labels[side], LABELS[side])


def packed(values):
    return np.packbits(values > 0, axis=1, bitorder="little")


@pytest.mark.parametrize("name", ["codes.npz", "codes.MAT", "v73.mat"])
@pytest.mark.parametrize(
    "store",
    [
        np.tanh,
        np.sign,
        np.transpose,
        packed,
        lambda values: packed(values).T,
        lambda values: values > 0,
        lambda values: (values > 0).astype(np.uint8),
        lambda values: (values > 0).astype(np.float32),
        lambda values: np.sign(values).astype(np.int8),
    ],
)
def test_every_way_of_storing_codes_reads_the_same(tmp_path, name, store):
    assert_same(read_codes(save(tmp_path / name, list(map(store, VALUES)))))


@pytest.mark.parametrize("store", [np.transpose, lambda y: 2.0 * y - 1, scipy.sparse.csc_matrix])
def test_every_way_of_storing_labels_reads_the_same(tmp_path, store):
    assert_same(read_codes(save(tmp_path / "a.mat", labels=list(map(store, LABELS)))))


@pytest.mark.parametrize(
    "names",
    ["qB rB queryL retrievalL", "tst_binary trn_binary tst_label trn_label", "B_te B_db L_te L_db"],
)
def test_the_names_that_papers_use(tmp_path, names):
    unused = {"train_codes": VALUES[0]} if "trn" not in names else {}
    assert_same(read_codes(save(tmp_path / "a.npz", names=names.split(), **unused)))


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_a_class_id_for_each_image(tmp_path, name):
    ids = [np.arange(7) % 3 * 10, np.arange(30) % 4 * 10]
    query, database = read_codes(save(tmp_path / name, labels=ids)).labels
    np.testing.assert_array_equal(query @ database.T, ids[0][:, None] == ids[1])


def test_stated_bits_and_wide_words(tmp_path):
    words = [np.pad(packed(values), ((0, 0), (0, 5))).view(np.uint64) for values in VALUES]
    assert_same(read_codes(save(tmp_path / "a.npz", words, bits=24)))


@pytest.mark.parametrize(
    ("store", "option"),
    [
        (lambda values: 1 / (1 + np.exp(-values)), {"threshold": 0.5}),
        (lambda values: (np.sign(values) + 1).astype(np.uint8), {"threshold": 1}),
        (lambda values: packed(values).astype(float), {"packed": True}),
        (lambda values: packed(values).astype(int), {"packed": True}),
    ],
)
def test_ambiguous_values_need_an_option(tmp_path, store, option):
    path = save(tmp_path / "a.npz", list(map(store, VALUES)))
    with pytest.raises(InputError, match=f"code_file.{next(iter(option))}"):
        read_codes(path)
    assert_same(read_codes(path, **option))


def test_ambiguous_names_need_an_option(tmp_path):
    path = save(tmp_path / "a.mat", names=["q_img", "r_txt", "q_l", "r_l"], q_txt=-VALUES[0])
    with pytest.raises(InputError, match=r"q_img and q_txt could each be query_codes"):
        read_codes(path)
    assert_same(read_codes(path, query_codes="q_img"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"names": "abcd"}, "no array query_codes, only a, b, c, d"),
        ({"codes": [VALUES[0], VALUES[1][1:]]}, r"database_codes \(29, 24\)"),
        ({"codes": [VALUES[0] * np.nan, VALUES[1]]}, "query_codes holds NaN"),
        ({"codes": [VALUES[0].astype(object), VALUES[1]]}, "plain numeric arrays"),
        ({"labels": [LABELS[0] * 0.5, LABELS[1]]}, "only 0 and 1"),
        ({"labels": [np.arange(7) - 1, np.arange(30)]}, "not negative"),
        ({"codes": list(map(packed, VALUES)), "bits": 64}, "bits as 64"),
        ({"format_version": 99, "bit_order": "little"}, "newer release"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        read_codes(save(tmp_path / "a.npz", **arrays))


@pytest.mark.parametrize("name", ["a.npz", "a.mat", "v73.mat"])
def test_missing_and_damaged_files_are_named(tmp_path, name):
    with pytest.raises(InputError, match="no such file"):
        read_codes(tmp_path / name)
    whole = save(tmp_path / name).read_bytes()
    for kept in (0, 10, len(whole) // 2):
        (tmp_path / name).write_bytes(whole[:kept])
        with pytest.raises(InputError, match=name):
            read_codes(tmp_path / name)
