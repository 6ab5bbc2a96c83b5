"""PNG and JPEG files against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import brim
from brim.data import read_image, write_image

pytestmark = pytest.mark.usefixtures("image_files")


def scene(mode="RGB"):
    """Smooth, with odd sizes, and like none of its mirror images."""
    y, x = np.mgrid[0:1:37j, 0:1:53j]
    channels = np.stack([x, y * y, (x - y) ** 2, 1 - x * y], -1)
    return Image.fromarray((channels * 255).astype("uint8")).convert("RGBA" if "A" in mode else "RGB").convert(mode)


def noise(mode="RGB", size=(53, 37)):
    count = size[0] * size[1] * Image.getmodebands(mode)
    return Image.frombytes(mode, size, np.random.default_rng(0).bytes(count))


def encoded(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def planes(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def assert_same(actual, image):
    assert (actual.shape, actual.dtype) == (planes(image).shape, brim.uint8)
    np.testing.assert_array_equal(actual.numpy(), planes(image))


@pytest.mark.parametrize(
    ("name", "stored", "options", "shown"),
    [
        *((f"{mode}.png", mode, {}, mode) for mode in ("L", "LA", "RGB", "RGBA")),
        ("bits.png", "1", {}, "L"),
        ("palette.png", "P", {}, "RGB"),
        ("few colours.png", "P", {"bits": 4}, "RGB"),
        ("clear palette.png", "P", {"transparency": 0}, "RGBA"),
        ("clear colour.png", "RGB", {"transparency": (0, 0, 0)}, "RGBA"),
        ("grey.jpg", "L", {}, "L"),
        *((f"subsampled {n}.jpg", "RGB", {"subsampling": n}, "RGB") for n in (0, 1, 2)),
        ("progressive.jpeg", "RGB", {"progressive": True, "optimize": True}, "RGB"),
        (
            "restarts.JPG",
            "RGB",
            {"restart_marker_blocks": 2, "comment": b"\xff\xd9", "icc_profile": bytes(70000)},
            "RGB",
        ),
        ("for print.jpg", "CMYK", {}, "RGB"),
        ("not YCbCr.jpg", "RGB", {"keep_rgb": True}, "RGB"),
        ("several pictures.jpg", "RGB", {"format": "MPO", "save_all": True, "append_images": [scene("L")]}, "RGB"),
        ("misnamed ü.png", "RGB", {"format": "JPEG"}, "RGB"),
    ],
)
def test_reads_what_pillow_does(name, stored, options, shown, tmp_path):
    scene(stored).save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as image:
        assert_same(read_image(tmp_path / name), image.convert(shown))
        for mode, theirs in {"gray": "L", "gray_alpha": "LA", "RGB": "RGB", "rgb_alpha": "RGBA"}.items():
            assert_same(read_image(tmp_path / name, mode), image.convert("RGBA").convert(theirs))


def assert_read_as_by_pillow(content, path):
    path.write_bytes(content)
    with Image.open(path) as image:
        assert_same(read_image(path, "rgb"), image.convert("RGBA").convert("RGB"))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_noise_in_a_jpeg_has_pillows_pixels(mode, subsampling, progressive, tmp_path):
    for size, quality in ((1, 1), 75), ((2, 19), 100), ((17, 3), 5), ((64, 32), 50), ((53, 37), 95):
        content = encoded(noise(mode, size), "JPEG", subsampling=subsampling, progressive=progressive, quality=quality)
        assert_read_as_by_pillow(content, tmp_path / "x")


@pytest.mark.parametrize(("mode", "factors"), [("RGB", 0x12), ("RGB", 0x41), ("L", 0x22)])
def test_subsamplings_that_pillow_does_not_write(mode, factors, tmp_path):
    # With as many blocks in a unit, and as many units, the same data stands for another image.
    content = bytearray(encoded(noise(mode, (32, 32)), "JPEG", subsampling="4:2:2" if factors == 0x12 else "4:2:0"))
    content[content.index(b"\xff\xc0") + 11] = factors
    assert_read_as_by_pillow(content, tmp_path / "x")


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_webcams_frame_has_the_standard_huffman_tables(mode, tmp_path):
    content = encoded(noise(mode), "JPEG", subsampling="4:2:2")
    bare = content[: content.index(b"\xff\xc4")] + content[content.index(b"\xff\xda") :]
    assert_read_as_by_pillow(bare, tmp_path / "x")


def test_inks_that_are_stored_as_ycck(tmp_path):
    content = bytearray(encoded(noise("CMYK"), "JPEG"))
    content[content.index(b"Adobe") + 11] = 2
    assert_read_as_by_pillow(content, tmp_path / "x")


@pytest.mark.parametrize("progressive", [False, True])
def test_stray_bytes_in_a_jpeg_are_harmless(progressive, tmp_path):
    content = encoded(noise(), "JPEG", progressive=progressive)
    assert_read_as_by_pillow(content[:-2] + bytes(30) + content[-2:] + b"a video follows", tmp_path / "x")


def chunk(kind, content=b""):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png_of(samples, bits, colour_type, interlaced=False, before=b"", after=b""):
    """From (height, width, channels), since Pillow writes few of the kinds."""
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    parts = [samples[y::down, x::across] for y, x, down, across in adam7] if interlaced else [samples]
    rows = [row.reshape(-1, 1) >> np.arange(bits)[::-1] & 1 for part in parts for row in part if row.size]
    data = zlib.compress(b"".join(b"\0" + np.packbits(row).tobytes() for row in rows))
    header = struct.pack(">IIBBBBB", *samples.shape[1::-1], bits, colour_type, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + chunk(b"IDAT", data) + after + chunk(b"IEND")


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize(
    ("colour_type", "bits"),
    [
        *((0, bits) for bits in (1, 2, 4, 8, 16)),
        *((3, bits) for bits in (1, 2, 4, 8)),
        *((colour_type, bits) for colour_type in (2, 4, 6) for bits in (8, 16)),
    ],
)
def test_every_kind_of_png(colour_type, bits, clear, interlaced, tmp_path):
    rng, white = np.random.default_rng(0), 65535 if bits == 16 else 255
    samples = rng.integers(2**bits, size=(11, 13, {2: 3, 4: 2, 6: 4}.get(colour_type, 1)))
    expected, before = samples * (white // (2**bits - 1)), chunk(b"gAMA", struct.pack(">I", 100_000))
    if colour_type == 3:
        palette = rng.integers(256, size=(2**bits, 4), dtype="uint8")
        before += chunk(b"PLTE", palette[:, :3].tobytes()) + clear * chunk(b"tRNS", palette[:, 3].tobytes())
        expected = palette[samples[..., 0], : 3 + clear]
    elif clear and colour_type in (0, 2):
        before += chunk(b"tRNS", samples[0, 0].astype(">u2").tobytes())
        expected = np.dstack([expected, white * (samples != samples[0, 0]).any(-1)])
    (tmp_path / "x").write_bytes(content := png_of(samples, bits, colour_type, interlaced, before))
    assert read_image(tmp_path / "x").tolist() == planes(expected).tolist()
    if bits < 16:
        assert_read_as_by_pillow(content, tmp_path / "x")
    elif colour_type != 0:  # Pillow keeps the high byte of a colour
        with Image.open(tmp_path / "x") as image:
            assert_same((read_image(tmp_path / "x", "rgb") >> 8).astype("uint8"), image.convert("RGB"))


def test_what_a_png_holds_beside_its_pixels(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 2
    before, after = chunk(b"tEXt", b"notes\0" + b"x" * 9_000_000), chunk(b"eXIf", exif.tobytes()[6:])
    (tmp_path / "x").write_bytes(png_of(np.array([[[1], [2]]]), 8, 0, before=before, after=after))
    assert read_image(tmp_path / "x").tolist() == [[[2, 1]]]


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("name", "byte_order"), [("photo.jpg", "<"), ("photo.jpg", ">"), ("photo.png", ">")])
def test_turns_a_photo_upright(name, byte_order, orientation, tmp_path):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({0x10F: "a camera maker", 0x112: orientation})
    scene().save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        assert_same(read_image(tmp_path / name), ImageOps.exif_transpose(image))
        assert_same(read_image(tmp_path / name, apply_exif_orientation=False), image)


def test_ignores_broken_exif(tmp_path):
    scene().save(tmp_path / "x.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")
    assert read_image(tmp_path / "x.jpg").shape == (3, 37, 53)


def test_keeps_16_bits_unless_asked(tmp_path):
    levels = np.array([[0, 1, 257, 40000, 65535]], "uint16")
    Image.fromarray(levels).save(tmp_path / "x.png")
    assert read_image(tmp_path / "x.png").tolist() == [levels.tolist()]
    assert read_image(tmp_path / "x.png", "rgb", dtype="uint8").tolist() == [[[0, 0, 1, 156, 255]]] * 3
    np.testing.assert_allclose(read_image(tmp_path / "x.png", dtype="float32")[0], levels / 65535, 1e-6)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_writes_png(mode, tmp_path):
    pixels = planes(scene(mode))
    for given in (pixels, pixels / 255):
        write_image(tmp_path / "x.png", given)
        with Image.open(tmp_path / "x.png") as image:
            assert (image.mode, image.tobytes()) == (mode, scene(mode).tobytes())
    deep = pixels.astype("uint16") * 256 + 7
    write_image(tmp_path / "x.png", deep)
    assert read_image(tmp_path / "x.png").tolist() == deep.tolist()
    with Image.open(tmp_path / "x.png") as image:
        assert (planes(image) == deep if mode == "L" else planes(image.convert(mode)) == pixels).all()


def test_writes_masks_and_clips_floats(tmp_path):
    for given, expected in ([[True, False]], [255, 0]), ([[-3, 0.5, np.inf]], [0, 128, 255]):
        write_image(tmp_path / "x.png", brim.tensor(given))
        assert read_image(tmp_path / "x.png").tolist() == [[expected]]


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_writes_jpeg(mode, tmp_path):
    for quality, subsampling in (10, "4:2:0"), (90, "4:2:0"), (100, "4:4:4"):
        write_image(tmp_path / "x.JPEG", planes(scene(mode)), quality=quality)
        theirs = encoded(scene(mode), "JPEG", quality=quality, subsampling=subsampling)
        with Image.open(tmp_path / "x.JPEG") as image, Image.open(io.BytesIO(theirs)) as expected:
            assert (image.mode, image.tobytes()) == (mode, expected.tobytes())


def test_a_png_may_be_very_long(tmp_path):
    write_image(tmp_path / "x.png", brim.ones((1, 3_000_000), "uint8"))
    assert read_image(tmp_path / "x.png").sum().item() == 3_000_000


@pytest.mark.parametrize(
    ("name", "image", "options", "message"),
    [
        ("x.gif", np.zeros((3, 4, 4)), {}, "must end in .png"),
        ("x.png", np.zeros((8, 8, 3)), {}, r"\(channels, height, width\)"),
        ("x.png", np.zeros((3, 0, 4)), {}, "some pixels"),
        ("x.png", np.zeros((3, 4, 4), "int64"), {}, "is int64"),
        ("x.png", np.full((4, 4), np.nan), {}, "NaN"),
        ("x.jpg", np.zeros((4, 4, 4)), {}, "no alpha"),
        ("x.jpg", np.zeros((4, 4), "uint16"), {}, "is uint16"),
        ("x.jpg", np.zeros((1, 70000)), {}, "past the limit"),
        ("x.jpg", np.zeros((4, 4)), {"quality": 0}, "quality 0"),
    ],
)
def test_a_refused_write_keeps_the_old_file(name, image, options, message, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises((ValueError, TypeError), match=message):
        write_image(tmp_path / name, image, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "progressive"), [("x.png", False), ("x.jpg", False), ("x.jpg", True)])
def test_refuses_a_file_that_is_cut_anywhere(name, progressive, tmp_path):
    scene().resize((9, 9)).save(tmp_path / name, progressive=progressive)
    whole = (tmp_path / name).read_bytes()
    for size in range(len(whole)):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(brim.FileError, match=f"{name}: is (truncated|not a PNG)"):
            read_image(tmp_path / name)


def test_says_what_is_wrong_with_a_file(tmp_path):
    def saved(name):
        scene().save(tmp_path / name)
        return (tmp_path / name).read_bytes()

    def sized(side):
        return png[:8] + chunk(b"IHDR", struct.pack(">II", side, side) + png[24:29]) + png[33:]

    png, jpeg, layered = saved("x.png"), saved("x.jpg"), encoded(Image.new("RGB", (8, 8)), "JPEG", progressive=True)
    frame, tables = jpeg.index(b"\xff\xc0"), jpeg.index(b"\xff\xc4")
    for content, message in [
        (saved("x.gif"), "is not a PNG or JPEG"),
        (png[:-13] + bytes([png[-13] ^ 1]) + png[-12:], "CRC error"),
        (sized(20000), "20000 x 20000 pixels are past"),
        (sized(10000), "cannot hold 10000 x 10000 pixels"),
        (png[:8] + chunk(b"IHDR", struct.pack(">II", 53, 38) + png[24:29]) + png[33:], "Not enough image data"),
        (jpeg[: frame + 5] + b"\xf0" * 4 + jpeg[frame + 9 :], "61680 x 61680 pixels are past"),
        (jpeg[: frame + 4] + b"\x0c" + jpeg[frame + 5 :], "precision 12"),
        (jpeg[:-100] + jpeg[-2:], "premature end of data"),
        (b"\0\0".join(layered.rsplit(b"\xff\xda", 1)), "one of its scans is lost"),
        (layered[:-2] + layered[layered.index(b"\xff\xc4") : -2] * 60 + layered[-2:], "scans are past the limit"),
        (jpeg[: tables + 19] + b"\xff\xff" + jpeg[tables + 21 :], "Huffman"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(brim.FileError, match=f"bad: .*{message}"):
            read_image(tmp_path / "bad")
    with pytest.raises(FileNotFoundError):
        read_image(tmp_path / "missing.png")


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(235, 352), (7, 640), (500, 3), (900, 700), (427, 640)])
def test_bytes_are_resized_exactly_as_by_pillow(size, mode, in_mode):
    photo = noise(size=(640, 427))
    resize = in_mode(lambda x: brim.nn.functional.interpolate(x[None], size, mode=mode, antialias=True)[0])
    assert_same(resize(brim.tensor(planes(photo))), photo.resize(size[::-1], Image.Resampling[mode.upper()]))
