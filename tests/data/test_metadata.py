"""Dates, orientations and colour spaces, wherever cameras and photo managers put them."""

import io
import json
import runpy
import struct
import sys
import tracemalloc
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from retrieval.data.images import ImageError, budget, content_digest, opened, read_header, read_image, reading
from retrieval.data.images.dates import time_taken
from retrieval.data.images.raw import _date
from retrieval.data.images.sidecars import sidecars_of

made = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("test_photographs.py"))))
SCENE, saved, gap = made.SCENE, made.saved, made.gap
TIME, WRITTEN, OTHER = "2019-07-14T10:20:30", "2019:07:14 10:20:30", "2001:01:01 00:03:00"
PNG = saved(SCENE, "PNG")


def exif(original=None, digitized=None, orientation=None):
    tags = Image.Exif()
    tags.get_ifd(0x8769).update({tag: x for tag, x in ((0x9003, original), (0x9004, digitized)) if x})
    tags.update({0x0112: orientation} if orientation else {})
    return tags.tobytes()


def xmp(name="exif:DateTimeOriginal", value=f"{TIME}.25+02:00", element=False):
    inner = f"><{name}>{value}</{name}></rdf:Description>" if element else f' {name}="{value}"/>'
    return f'<x:xmpmeta><rdf:RDF><rdf:Description rdf:about=""{inner}</rdf:RDF></x:xmpmeta>'.encode()


def takeout(seconds=1563099630):
    return json.dumps({"creationTime": {"timestamp": "1"}, "photoTakenTime": {"timestamp": str(seconds)}})


def with_chunk(kind, content, behind=False):
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
    at = len(PNG) - 12 if behind else 33
    return PNG[:at] + chunk + PNG[at:]


def heic(pixels, **options):
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(buffer := io.BytesIO(), quality=90, **options)
    return buffer.getvalue()


def taken(path):
    with opened(path) as picture:
        return time_taken(picture.taken(), str(path), sidecars_of(str(path)))


IMAGEMAGICK = b"\nexif\n%8d\n%b\n" % (len(exif(WRITTEN)), exif(WRITTEN).hex().encode())
WITHIN = {
    **{
        x: lambda x=x: saved(SCENE, x, exif=exif(WRITTEN, OTHER))
        for x in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF")
    },
    **{f"{x} XMP": lambda x=x: saved(SCENE, x, xmp=xmp()) for x in ("JPEG", "WEBP", "AVIF")},
    "HEIC": lambda: heic(SCENE, exif=exif(WRITTEN)),
    "DNG": lambda: made.dng(SCENE, taken=WRITTEN),
    "TIFF XMP": lambda: saved(SCENE, "TIFF", tiffinfo={700: xmp("xmp:CreateDate")}),
    "unset clock": lambda: saved(SCENE, exif=exif("0000:00:00 00:00:00", WRITTEN)),
    "a scan's subject": lambda: saved(SCENE, exif=exif(None, OTHER), xmp=xmp("photoshop:DateCreated")),
    "behind the pixels": lambda: with_chunk(b"eXIf", exif(WRITTEN)[6:], behind=True),
    "PNG XMP": lambda: with_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp(element=True))),
    "ImageMagick": lambda: with_chunk(
        b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(IMAGEMAGICK), True
    ),
    "Windows": lambda: with_chunk(b"tEXt", b"Creation Time\0" + WRITTEN.encode()),
}


@pytest.mark.parametrize("case", WITHIN)
def test_a_date_is_found_within_its_file(tmp_path, put, case):
    assert taken(put(tmp_path / "IMG-20010101-WA0001.jpg", WITHIN[case]())) == TIME


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("2019:7:14 9:5:3", "2019-07-14T09:05:03"),
        ("2019: 7: 4  9: 5: 3", "2019-07-04T09:05:03"),
        ("2019/07/14 10:20", "2019-07-14T10:20:00"),
        ("2019:07:14 24:20:30", "2019-07-14T00:00:00"),
        ("2019-07-14", "2019-07-14T00:00:00"),
        ("2019:02:30 10:20:30", "NaT"),
        ("    :  :     :  :  ", "NaT"),
        ("07/04/2019", "NaT"),
    ],
)
def test_ways_of_writing_a_date(tmp_path, put, written, expected):
    assert taken(put(tmp_path / "a.jpg", saved(SCENE, exif=exif(written)))) == expected


@pytest.mark.parametrize("start", [b"\0\0\0\x18ftypcrx CMT2MM\0*", b"FUJIFILM..Exif\0\0MM\0*", b"MMOR"])
def test_the_date_of_a_raw_file_that_is_no_plain_tiff(start):
    assert _date(io.BytesIO(start + exif(WRITTEN)[10:])) == WRITTEN


LONG = "Screenshot of a page with a long title, number 7"


@pytest.mark.parametrize(
    ("name", "sidecar", "content"),
    [
        ("a.jpg", "a.jpg.xmp", xmp()),
        ("a.JPG", "a.XMP", xmp("photoshop:DateCreated", element=True).decode().encode("utf-16")),
        ("a.jpg", "a.jpg.json", takeout()),
        ("a.jpg", "a.jpg.supplemental-metadata.json", "\ufeff" + takeout()),
        ("a(1).jpg", "a.jpg.supplemental-metadata(1).json", takeout()),
        ("a-edited.jpg", "a.jpg.json", takeout()),
        (f"{LONG[:35]}.jpg", f"{LONG[:35]}.jpg.supple.json", takeout()),
        (f"{LONG}.jpg", f"{LONG[:46]}.json", takeout()),
    ],
)
@pytest.mark.parametrize("own", [None, OTHER])
def test_a_sidecar_gives_or_corrects_the_date(tmp_path, put, name, sidecar, content, own):
    put(tmp_path / sidecar, content if isinstance(content, bytes) else content.encode())
    assert taken(put(tmp_path / name, saved(SCENE, exif=exif(own)))) == TIME


@pytest.mark.parametrize(
    ("sidecar", "content"),
    [
        ("a.jpg.json", takeout(1563099630 + 7 * 3600).encode()),  # the same moment, in UTC
        ("a.jpg.json", b'{"photoTakenTime": 3}'),
        ("a.jpg.json", b"[" * 10**5),
        ("a.jpg(1).json", takeout(10**9).encode()),
        ("a.xmp", xmp("xmp:CreateDate", OTHER)),
        ("a.xmp", b"\xff\xfe\0"),
    ],
    ids=range(6),
)
def test_other_sidecars_leave_the_cameras_time(tmp_path, put, sidecar, content):
    put(tmp_path / sidecar, content)
    assert taken(put(tmp_path / "a.jpg", saved(SCENE, exif=exif(WRITTEN)))) == TIME


def test_dates_in_names():
    names = {
        "IMG-20190714-WA0031.jpg": "2019-07-14T00:00:00",
        "WhatsApp Image 2019-07-14 at 1.20.30 PM (2).jpeg": "2019-07-14T13:20:30",
        "signal-2019-07-14-102030.jpg": TIME,
        "photo_2019-07-14_10-20-30.jpg": TIME,
        "PXL_20190714_102030123.jpg": TIME,
        "FB_IMG_1563099630123.jpg": TIME,
    }
    undated = "2007_000027.jpg", "20190714.jpg", "2019071410_693b08cb0e.jpg", "IMG_20191314_102030.jpg"
    names |= dict.fromkeys(undated, "NaT")
    assert {name: time_taken("NaT", f"2001-01-01 10.20.30/{name}", []) for name in names} == names


def test_a_png_is_turned_by_exif_behind_its_pixels(tmp_path, put):
    path = put(tmp_path / "a.png", with_chunk(b"eXIf", exif(WRITTEN, orientation=6)[6:], behind=True))
    with opened(path) as picture:
        assert (picture.taken(), picture.square(8)[1]) == (TIME, (240, 320))
    np.testing.assert_array_equal(read_image(path), np.rot90(SCENE, -1))


def test_a_sidecar_turns_a_raw_file_and_no_other(tmp_path, put):
    raw, jpeg = put(tmp_path / "a.dng", made.dng(SCENE, 6)), put(tmp_path / "a.jpg", saved(SCENE))
    before, digest = read_image(raw), content_digest(raw)
    put(tmp_path / "a.xmp", xmp("tiff:Orientation", 6))
    assert content_digest(raw) == digest
    put(tmp_path / "a.xmp", xmp("tiff:Orientation", 3))
    np.testing.assert_array_equal(read_image(raw), np.rot90(before, -1))
    assert (read_header(raw), read_header(jpeg)) == (((320, 240), 3), ((320, 240), 1))
    assert content_digest(raw) != digest  # Whatever is cached by it shows the picture another way up.


def test_a_long_png_text_is_never_inflated(tmp_path, put):
    text = zlib.compress(bytes(2**26), 1)
    for kind, start in [
        (b"zTXt", b"Comment\0\0"),
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0"),
        (b"iCCP", b"a\0\0"),
    ]:
        path = put(tmp_path / "a.png", with_chunk(kind, start + text, behind=kind == b"zTXt"))
        tracemalloc.start()
        pixels, peak = read_image(path), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**24
        np.testing.assert_array_equal(pixels, SCENE)
    assert PngImagePlugin.MAX_TEXT_CHUNK == 2**20


def test_metadata_counts_in_the_budget_which_is_never_asked_twice_at_once(tmp_path, put, monkeypatch):
    plain, segment, asked = saved(SCENE), b"\xff\xe5\xff\xff" + bytes(65533), []
    path = put(tmp_path / "a.jpg", plain[:2] + segment * 300 + plain[2:])

    class Watched(budget.Budget):
        def holding(self, size):
            asked.append((size, self._free))
            return super().holding(size)

    monkeypatch.setattr(reading, "DECODING", Watched())
    assert gap(read_image(path), SCENE) < 5
    assert [(size > path.stat().st_size, free) for size, free in asked] == [(True, budget.MOST_BYTES)] * 2


@pytest.mark.parametrize("mode", ["LA", "RGBA"])
def test_a_grey_profile_counts_under_transparency(tmp_path, mode):
    Image.new("L", (8, 8), 102).convert(mode).save(tmp_path / "a.png", icc_profile=made.icc(1))
    assert gap(read_image(tmp_path / "a.png"), 170) <= 1


def coded(light, transfer):
    """8-bit BT.2020 from linear sRGB whose white is 203 nits, by the forward formulas of BT.2100."""
    nits = (
        203
        * light
        @ np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]).T
    )
    if transfer == 16:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 / (nits @ [[0.2627], [0.678], [0.0593]] / 1000 + 1e-9) ** (0.2 / 1.2)
        bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    return np.rint(255 * signal.clip(0, 1)).astype(np.uint8)


def stating(pixels, format, primaries, transfer):
    if format == "HEIC":
        return heic(pixels, color_primaries=primaries, transfer_characteristics=transfer, chroma=444)
    if format == "PNG":
        (info := PngImagePlugin.PngInfo()).add(b"cICP", bytes([primaries, transfer, 0, 1]))
        return saved(pixels, "PNG", pnginfo=info)
    before, mark, after = saved(pixels, "AVIF", quality=95, subsampling="4:4:4").partition(b"colrnclx")
    return before + mark + struct.pack(">HH", primaries, transfer) + after[4:]


@pytest.mark.parametrize("format", ["PNG", "AVIF", "HEIC"])
@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_keeps_its_midtones(tmp_path, put, format, transfer):
    wanted = np.rint(SCENE * 0.78)
    path = put(tmp_path / "a", stating(coded(made.linear(wanted), transfer), format, 9, transfer))
    assert gap(read_image(path), wanted) < 4


def test_hdr_highlights_stay_apart(tmp_path, put):
    greys = np.repeat([0.2, 1, 2, 4, 10], 3).reshape(1, -1, 3)
    levels = read_image(put(tmp_path / "a", stating(coded(greys, 16), "PNG", 9, 16)))[0, :, 1].tolist()
    assert levels == sorted(set(levels))
    assert levels[1] > 225


def test_display_p3_without_a_profile(tmp_path, put):
    orange = np.uint8([[[234, 51, 35]]])  # sRGB's pure red
    assert gap(read_image(put(tmp_path / "a", stating(orange, "PNG", 12, 13))), [255, 0, 0]) < 2


@pytest.mark.parametrize(
    ("module", "content"), [("rawpy", made.dng(SCENE)), ("pillow_heif", made.HEIC)], ids="ab"
)
def test_a_decoder_that_fails_to_load_is_named(tmp_path, put, monkeypatch, module, content):
    monkeypatch.delitem(sys.modules, "retrieval.data.images.raw")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImageError, match=f"cannot be loaded.*{module}") as caught:
        read_image(put(tmp_path / "a", content))
    assert caught.value.cause == "no_decoder"
