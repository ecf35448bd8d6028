"""Files as cameras, phones and editors write them."""

import base64
import io
import json
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from retrieval.data.files.finding import list_files, list_pictures
from retrieval.data.images import ImageError, read_header, read_image, read_square
from retrieval.data.scenes import draw_scene

SCENE = draw_scene(np.random.default_rng(0))[0]
# Columns are the red, green and blue primaries in XYZ, adapted to D50.
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
WIDE = np.array([[0.7977, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0.0, 0.0, 0.8249]])


def saved(pixels, format="JPEG", **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def gap(first, second):
    return np.abs(np.subtract(first, second, dtype=float)).mean()


def cause_of(path):
    with pytest.raises(ImageError) as caught:
        read_image(path, 64)
    return caught.value.cause


def linear(pixels):
    values = pixels / 255
    return np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def icc(gamma, primaries=None):
    """A matrix profile, or without primaries a grey one."""

    def xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))

    curve, white = b"curv\0\0\0\0" + struct.pack(">IH2x", 1, round(gamma * 256)), xyz([0.9642, 1, 0.8249])
    tags = {b"wtpt": white, b"kTRC": curve}
    if primaries is not None:
        tags = {b"wtpt": white} | {b"%cTRC" % c: curve for c in b"rgb"}
        tags |= {b"%cXYZ" % c: xyz(column) for c, column in zip(b"rgb", primaries.T, strict=True)}
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table, body = table + name + struct.pack(">II", start + len(body), len(content)), body + content
    space = b"GRAY" if primaries is None else b"RGB "
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(body), 2 << 24, b"mntr", space, b"XYZ ", b"acsp")
    return (header + white[8:]).ljust(128, b"\0") + table + body


def dng(pixels, orientation=1, preview=None, taken=None):
    """A Bayer mosaic of the pixels, behind a first picture that is a black thumbnail or a JPEG preview."""
    height, width = pixels.shape[:2]
    rows, columns = np.indices((height, width))
    mosaic = (linear(pixels)[rows, columns, rows % 2 + columns % 2] * 65535).astype("<u2").tobytes()
    first = bytes(8 * 6 * 3) if preview is None else saved(preview, quality=95)
    content = bytearray(b"II*\0" + bytes(4))

    def append(part):
        content.extend(part + bytes(len(part) % 2))
        return len(content) - len(part) - len(part) % 2

    def directory(tags):
        entries = b""
        for tag, (kind, *values) in sorted(tags.items()):
            packed = struct.pack(
                f"<{len(values)}{ {1: 'B', 2: 'B', 3: 'H', 4: 'I', 10: 'i'}[kind] }", *values
            )
            field = packed if len(packed) <= 4 else struct.pack("<I", append(packed))
            entries += struct.pack("<HHI4s", tag, kind, len(values) // (2 if kind == 10 else 1), field)
        return append(struct.pack("<H", len(tags)) + entries + bytes(4))

    def picture(width, height, start, size):
        return {256: (4, width), 257: (4, height), 273: (4, start), 278: (4, height), 279: (4, size)}

    start = 1024 + len(first) + len(first) % 2
    sensor = picture(width, height, start, len(mosaic)) | {254: (4, 0), 258: (3, 16), 259: (3, 1)}
    sensor |= {262: (3, 32803), 277: (3, 1), 33421: (3, 2, 2), 33422: (1, 0, 1, 1, 2), 50717: (4, 65535)}
    from_xyz = [32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570]
    main = picture(*((8, 6) if preview is None else preview.shape[1::-1]), 1024, len(first))
    main |= {254: (4, 1), 258: (3, 8, 8, 8), 274: (3, orientation), 277: (3, 3), 330: (4, directory(sensor))}
    main |= {259: (3, 1), 262: (3, 2)} if preview is None else {259: (3, 7), 262: (3, 6)}
    main |= {271: (2, *b"Maker\0"), 272: (2, *b"Model\0"), 50706: (1, 1, 4, 0, 0), 50778: (3, 21)}
    if taken:
        main[34665] = (4, directory({36867: (2, *taken.encode(), 0)}))
    main[50728] = (10, 1, 1, 1, 1, 1, 1)  # The light was white.
    main[50721] = (10, *(part for value in from_xyz for part in (value, 10_000)))
    content[4:8] = struct.pack("<I", directory(main))
    return bytes(content.ljust(1024, b"\0") + first).ljust(start, b"\0") + mosaic


def upright(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return np.array(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.DNG", "renamed.tif"])
def test_a_raw_file_is_developed_and_turned_upright(tmp_path, put, name, orientation):
    path, wanted = put(tmp_path / name, dng(SCENE, orientation)), upright(SCENE, orientation)
    assert read_header(path) == (wanted.shape[1::-1], orientation)
    assert read_square(path, 32)[1] == wanted.shape[1::-1]
    for side in (None, 80):
        pixels = read_image(path, side)
        reference = np.array(Image.fromarray(wanted).resize(pixels.shape[1::-1]))
        assert max(pixels.shape) == (side or 320)
        assert np.corrcoef(pixels.ravel(), reference.ravel())[0, 1] > 0.97


def test_a_raw_files_preview_serves_if_it_is_large_enough_and_of_the_same_shape(tmp_path, put):
    green = np.full((120, 160, 3), (0, 200, 0), np.uint8)
    path = put(tmp_path / "a.dng", dng(SCENE, 6, green))
    assert read_image(path, 80).shape == (80, 60, 3)
    assert gap(read_image(path, 80), green[0, 0]) < 2
    assert gap(read_image(path), green[0, 0]) > 50
    assert gap(read_image(put(path, dng(SCENE, 1, green[:90])), 80), green[0, 0]) > 50


@pytest.mark.parametrize("preview", [None, SCENE], ids=["thumbnail", "preview"])
def test_a_cut_off_raw_file_is_refused(tmp_path, put, preview):
    assert cause_of(put(tmp_path / "a.dng", dng(SCENE, 1, preview)[:-40_000])) == "truncated"


def test_pictures_that_cannot_be_read_are_found_and_give_their_cause(tmp_path, put):
    causes = {
        put(tmp_path / "a.nef", saved(SCENE, "TIFF")): "unsupported_format",
        put(tmp_path / "b.psd", b"8BPS" + bytes(60)): "unsupported_format",
        put(tmp_path / "c.tga", saved(SCENE, "TGA")): "unsupported_format",
        put(tmp_path / "d.cr3", b""): "empty",
        put(tmp_path / "e.heic", b"\0\0\0\x18ftypheic" + bytes(40)): "truncated",
    }
    assert list_pictures(tmp_path) == list(map(str, causes))
    assert {path: cause_of(path) for path in causes} == causes


def test_a_raw_and_jpeg_pair_counts_once(tmp_path, put):
    for name in ("a.JPG", "a.NEF", "b.CR3", "b.HIF", "c.arw", "c.png", "other/a.NEF"):
        put(tmp_path / name, b"")
    wanted = ["a.JPG", "b.HIF", "c.arw", "c.png", "other/a.NEF"]
    assert list_pictures(tmp_path) == [str(tmp_path / name) for name in wanted]


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_needs_all_its_rows_but_no_end_marker(tmp_path, put, options):
    whole = saved(SCENE, **options)
    for seed in range(12):
        trailer = np.random.default_rng(seed).bytes(3000 * seed) + b"SEFT" * bool(seed)
        for side in (None, 40):
            wanted = read_image(put(tmp_path / "a.jpg", whole), side)
            np.testing.assert_array_equal(
                read_image(put(tmp_path / "a.jpg", whole[:-2] + trailer), side), wanted
            )
    for lost in (20, 200, 3000):
        assert cause_of(put(tmp_path / "a.jpg", whole[:-lost])) == "truncated"
    assert cause_of(put(tmp_path / "a.jpg", whole[:-3000] + b"\xff\x10 a trailer")) == "truncated"


def test_large_metadata_is_harmless(tmp_path, put):
    history = PngImagePlugin.PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "<edit/>" * 10**6, zip=True)
    path = put(tmp_path / "a.png", saved(SCENE, "PNG", pnginfo=history, icc_profile=bytes(3 * 10**6)))
    np.testing.assert_array_equal(read_image(path), SCENE)
    plain, segment = saved(SCENE), b"\xff\xe1\xff\xff" + bytes(65533)
    assert gap(read_image(put(path, plain[:2] + segment * 100 + plain[2:])), SCENE) < 5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_colours_are_converted_to_srgb(tmp_path, put, format):
    wide = np.rint((linear(SCENE) @ SRGB.T @ np.linalg.inv(WIDE).T).clip(0, 1) ** (1 / 1.8) * 255)
    options = {"icc_profile": icc(1.8, WIDE), "quality": 100, "subsampling": 0} | {"lossless": True}
    if format == "TIFF":
        del options["quality"]
    path = put(tmp_path / "a", saved(wide.astype(np.uint8), format, **options))
    assert gap(wide, SCENE) > 8
    assert gap(read_image(path), SCENE) < 2


def test_grey_profiles_count_and_useless_ones_do_not(tmp_path, put):
    grey = SCENE[..., 1]
    path = put(tmp_path / "a", saved(np.rint(linear(grey) * 255).astype(np.uint8), "PNG", icc_profile=icc(1)))
    assert gap(read_image(path)[..., 0], grey) < 2
    for profile in (ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"junk", icc(1)):
        np.testing.assert_array_equal(read_image(put(path, saved(SCENE, "PNG", icc_profile=profile))), SCENE)


CLUTTER = [
    "Photos Library.photoslibrary/resources",
    "Photos Library.photoslibrary/scopes/syndication/resources",
    "iPhoto Library/Thumbnails",
    "Old.aplibrary/Previews",
    "Lightroom/Catalog Previews.lrdata",
    "shoot/CaptureOne/Cache",
    "nas/#snapshot",
    "nas/@Recycle",
    "nas/@Recently-Snapshot",
    "disk/$Recycle.Bin",
    "disk/.Trash-1000",
    "immich/thumbs",
]
ALBUMS = [
    "Photos Library.photoslibrary/originals/0",
    "iPhoto Library/Masters/2009/Previews",
    "holiday/Thumbnails",
    "holiday/resources",
    "hands/thumbs",
]


def test_previews_bins_and_snapshots_are_passed_over_unless_named(tmp_path, put):
    for folder in CLUTTER + ALBUMS:
        put(tmp_path / folder / "a.jpg", b"")
    put(tmp_path / "immich/thumbs/.immich", b"")
    passed_over = []
    found = list_files(tmp_path, (".jpg",), None, passed_over)
    assert found == sorted(str(tmp_path / folder / "a.jpg") for folder in ALBUMS)
    assert sorted(passed_over) == sorted(str(tmp_path / folder) for folder in CLUTTER)
    assert all(list_pictures(folder) for folder in passed_over)


def test_reported_pixels(shared):
    expected = json.loads((shared / "reported/expected.json").read_text())
    paths = [shared / "reported" / case / x for case in expected for x in expected[case].get("pixels", ())]
    assert len(paths) == 6
    for path in paths:
        assert gap(read_image(path), read_image(path.parent / "truth" / f"{path.name}.png")) <= 4, path


# 96 by 64, red on the left and blue on the right, to be turned clockwise.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAA"
    "ADRpbG9jAAAAAERAAAIAAQAAAAABxQABAAAAAAAAAJIAAgAAAAACVwABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAA"
    "AAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAA"
    "kAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoDCBBZbq"
    "SSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBw"
    "aXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAL5t"
    "ZGF0AAAAjigBrwng40ecuq///vUL//+RbuQ/jCxpIJT/+0Cod/JCZ//eZgaxZMk7/Qdfj8r7OcV8Bf7RyykZ4ocYAU4yohWQ8qRg"
    "SC2UNHNgAO3xTO/k1pStYHt53Na+Gs5ugOdKmntSWr6wPfC+X4H4Pwh+n95Y/PKbtb3KUJ6lFyo//kb9xPpjVjzRT3lz8LiV6GcA"
    "AAAGRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAYAAAAAAAA="
)


def test_heic_is_read_whole_and_upright_or_refused(tmp_path, put):
    pixels = read_image(path := put(tmp_path / "a.heic", HEIC))
    assert (pixels.shape, read_header(path)[0]) == ((96, 64, 3), (64, 96))
    assert max(gap(pixels[:40], (200, 0, 0)), gap(pixels[56:], (0, 0, 200))) < 5
    assert cause_of(put(path, HEIC[:-150])) == "truncated"
