import io
import json
import pickle
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from retrieval.data.files.finding import list_pictures
from retrieval.data.images import (
    ImageError,
    content_digest,
    opened,
    read_header,
    read_image,
    read_square,
    squash,
)
from retrieval.data.inspection.drawing import draw_boxes
from retrieval.data.scenes import draw_scene

SCENE = draw_scene(np.random.default_rng(0))[0]


def difference(first, second):
    small = [
        cv2.resize(pixels, (32, 32), interpolation=cv2.INTER_AREA).astype(float) for pixels in (first, second)
    ]
    return np.abs(small[0] - small[1]).mean()


def encoded(format, pixels=SCENE, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


def cause_of(path):
    with pytest.raises(ImageError) as caught:
        read_image(path, 64)
    assert str(path) in str(caught.value)
    return caught.value.cause


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(tmp_path, format, orientation):
    reference = Image.fromarray(SCENE)
    reference.getexif()[0x0112] = orientation
    path = tmp_path / "any name.jpg"
    path.write_bytes(encoded(format, exif=reference.getexif()))
    upright = np.array(ImageOps.exif_transpose(reference))
    size = upright.shape[1::-1]
    assert read_image(path).shape == upright.shape
    assert read_header(path)[0] == read_square(path, 32)[1] == size
    assert read_image(path, 80).shape == (size[1] // 4, size[0] // 4, 3)
    assert difference(read_image(path), upright) < 3
    assert difference(read_square(path, 96)[0], upright) < 3


@pytest.mark.parametrize(
    ("top", "dtype"), [(65535, np.uint16), (4095, np.uint16), (1, np.float32), (255, np.float32)]
)
def test_deep_grey_keeps_its_tones(tmp_path, top, dtype):
    ramp = np.tile(np.linspace(0, 0.8, 200), (4, 1))
    (tmp_path / "a.tif").write_bytes(encoded("TIFF", (ramp * top).astype(dtype)))
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[..., 1], ramp * 255, atol=1)


def test_transparency_is_laid_over_white(tmp_path):
    pixels = np.array([[[9, 200, 9, 0], [0, 0, 0, 128], [10, 20, 30, 255]]], dtype=np.uint8)
    (tmp_path / "a.png").write_bytes(encoded("PNG", pixels))
    assert read_image(tmp_path / "a.png").tolist() == [[[255] * 3, [127] * 3, [10, 20, 30]]]


def test_files_and_arrays_are_squashed_alike(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded("PNG"))
    np.testing.assert_array_equal(read_square(tmp_path / "a.png", 48)[0], squash(SCENE, 48))


JPEG, PNG = encoded("JPEG"), encoded("PNG")
BAD = {
    "empty": (b"", "empty"),
    "cut jpeg": (JPEG[:3000], "truncated"),
    "cut jpeg header": (JPEG[:100], "truncated"),
    "cut png": (PNG[:3000], "truncated"),
    "cut png header": (PNG[:20], "truncated"),
    "zeros": (JPEG[:3000] + bytes(100_000), "truncated"),
    "text": (b"<html>Not found</html>", "not_an_image"),
    "postscript": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not_an_image"),
    "sidecar": (b"\0\5\x16\7" + bytes(60), "sidecar"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_files_give_their_cause(tmp_path, case):
    (tmp_path / "a.jpg").write_bytes(BAD[case][0])
    assert cause_of(tmp_path / "a.jpg") == BAD[case][1]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"icc_profile": bytes(70_000)}])
def test_headers_of_plain_jpegs(tmp_path, options):
    (tmp_path / "a.jpg").write_bytes(content := encoded("JPEG", **options))
    assert read_header(tmp_path / "a.jpg") == ((320, 240), 1)
    (tmp_path / "a.jpg").write_bytes(content[:170])
    with pytest.raises(ImageError, match="truncated"):
        read_header(tmp_path / "a.jpg")


def test_padding_after_a_whole_jpeg_is_harmless(tmp_path):
    (tmp_path / "a.jpg").write_bytes(JPEG + bytes(500))
    assert difference(read_image(tmp_path / "a.jpg"), SCENE) < 3


def test_missing_files_and_folders(tmp_path):
    assert (cause_of(tmp_path / "a.jpg"), cause_of(tmp_path)) == ("missing_image", "not_an_image")
    assert pickle.loads(pickle.dumps(ImageError("a.jpg", "empty", "it is empty"))).cause == "empty"


def test_the_pixel_limit_is_read_from_the_header(tmp_path):
    frame = JPEG.index(b"\xff\xc0") + 5
    (tmp_path / "a.jpg").write_bytes(JPEG[:frame] + struct.pack(">HH", 16_000, 16_000) + JPEG[frame + 4 :])
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + PNG[24:29]
    (tmp_path / "a.png").write_bytes(PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:])
    assert cause_of(tmp_path / "a.jpg") == cause_of(tmp_path / "a.png") == "too_large"


@pytest.mark.filterwarnings("error")
def test_a_jpeg_of_200_megapixels_opens_without_a_warning(tmp_path):
    frame = JPEG.index(b"\xff\xc0") + 5
    (tmp_path / "a.jpg").write_bytes(JPEG[:frame] + struct.pack(">HH", 12_240, 16_320) + JPEG[frame + 4 :])
    with opened(tmp_path / "a.jpg") as picture:
        assert picture.header() == ((16_320, 12_240), 1)


def test_digest_follows_content_alone(tmp_path):
    for name, content in {"a": JPEG, "b": JPEG, "c": JPEG + b"\0"}.items():
        (tmp_path / name).write_bytes(content)
    a, b, c = (content_digest(tmp_path / name) for name in "abc")
    assert a == b != c
    assert len(a) == 16


def test_listing_passes_over_clutter_and_survives_loops(tmp_path):
    wanted = ["A.JPG", "album.jpg/in [1].png"]
    for name in [*wanted, "._A.JPG", "notes.txt", ".trash/a.jpg", "@eaDir/a.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "album.jpg/loop").symlink_to(tmp_path)
    (tmp_path / "zlink").symlink_to(tmp_path / "album.jpg")
    assert list_pictures(tmp_path) == [str(tmp_path / name) for name in wanted]


def test_boxes_are_drawn_on_a_copy():
    black = np.zeros((60, 80, 3), dtype=np.uint8)
    rows, columns = np.nonzero(draw_boxes(black, np.array([[10, 20, 50, 40]])).any(axis=2))
    assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == (10, 20, 50, 40)
    assert draw_boxes(black, np.array([[10, 20, 50, 40]]), ["piñata"])[:20].any()
    assert not black.any()


def test_awkward_images(shared):
    folder = shared / "awkward"
    expected = json.loads((folder / "expected.json").read_text())
    for case in expected["pairs"]:
        try:
            pixels, size = read_square(folder / case["file"], 256)
        except ImageError as error:
            cause = error.cause
        else:
            cause = case["may_skip"]
            assert list(size) == case["size"], case["id"]
            assert difference(pixels, read_image(folder / case["twin"])) <= case["max_diff"], case["id"]
        assert cause == case["may_skip"], case["id"]
    listed = list_pictures(folder / "images")
    for case in expected["readable"]:
        assert str(folder / case["file"]) in listed
        assert list(read_image(folder / case["file"]).shape[1::-1]) == case["size"]
        assert max(read_image(folder / case["file"], 50).shape[:2]) <= 50
    for case in expected["bad"]:
        assert cause_of(folder / case["file"]) == case["cause"]


def test_pngsuite_against_opencv(shared):
    paths = list_pictures(shared / "formats/pngsuite")
    assert len(paths) == 161
    for path in paths:
        raw = cv2.imread(path, cv2.IMREAD_UNCHANGED)
        reference = np.atleast_3d(raw / np.iinfo(raw.dtype).max)
        if reference.shape[2] == 4:
            reference = reference[..., :3] * reference[..., 3:] + 1 - reference[..., 3:]
        elif raw.ndim == 2 and b"tRNS" in (content := open(path, "rb").read()):  # noqa: PTH123, SIM115
            # OpenCV ignores the transparent value of a grey picture.
            hidden = struct.unpack_from(">H", content, content.index(b"tRNS") + 4)[0] / (2 ** content[24] - 1)
            reference[np.isclose(reference, hidden, atol=1e-6)] = 1
        assert np.abs(read_image(path) - 255 * reference[..., ::-1]).max() <= 2, path


def test_reading_leaves_pillow_as_it_was(tmp_path):
    for format in ("JPEG", "PNG", "TIFF", "WEBP", "AVIF"):
        (tmp_path / format).write_bytes(encoded(format))
    pillow_heif.from_pillow(Image.fromarray(SCENE)).save(tmp_path / "HEIC")
    code = """
import sys, warnings, numpy, pathlib
from PIL import Image, ImageFile, PngImagePlugin as png
Image.init()
def settings():
    limits = Image.MAX_IMAGE_PIXELS, png.MAX_TEXT_CHUNK, png.MAX_TEXT_MEMORY, Image.core.get_block_size()
    return limits, {**Image.OPEN, **Image.EXTENSION}, warnings.filters[:], ImageFile.LOAD_TRUNCATED_IMAGES
before = settings()
from retrieval.models.pipeline.inputs import Reader
reads = Reader(8)(list(pathlib.Path(sys.argv[1]).iterdir()), numpy.empty((6, 8, 8, 3), "uint8"))
assert [read.size for read in reads] == [(320, 240)] * 6
assert settings() == before and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "AVIF"])
def test_a_picture_beyond_pillows_own_limit_is_read(tmp_path, monkeypatch, format):
    (path := tmp_path / "a").write_bytes(encoded(format))
    expected = [read_image(path, side) for side in (None, 40)]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    np.testing.assert_equal([read_image(path, side) for side in (None, 40)], expected)
