"""PNG and JPEG files against Pillow."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import brim
from brim.data import read_image, write_image

pytestmark = pytest.mark.usefixtures("image_files")

# Two decoders of one JPEG file round differently, and interpolate its colours differently.
JPEG_LEVELS = 4


def scene(mode="RGB"):
    """Smooth, with odd sizes, and like none of its mirror images."""
    y, x = np.mgrid[0:1:37j, 0:1:53j]
    channels = np.stack([x, y * y, (x - y) ** 2, 1 - x * y], -1)
    return Image.fromarray((channels * 255).astype("uint8")).convert("RGBA" if "A" in mode else "RGB").convert(mode)


def planes(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def assert_near(actual, image, levels=0):
    assert (actual.shape, actual.dtype) == (planes(image).shape, brim.uint8)
    assert np.abs(actual.numpy().astype(int) - planes(image)).max() <= levels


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
        *((f"subsampled {n}.jpg", "RGB", {"subsampling": n}, "RGB") for n in (0, 2)),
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
        levels = 0 if image.format == "PNG" else JPEG_LEVELS
        assert_near(read_image(tmp_path / name), image.convert(shown), levels)
        for mode, theirs in {"gray": "L", "gray_alpha": "LA", "RGB": "RGB", "rgb_alpha": "RGBA"}.items():
            # The weights of red, green and blue in grey are rounded otherwise.
            assert_near(
                read_image(tmp_path / name, mode), image.convert("RGBA").convert(theirs), levels + 2 * ("gray" in mode)
            )


def test_reads_colours_that_are_halved_in_width_only(tmp_path):
    scene().save(tmp_path / "x.jpg", subsampling="4:2:2")
    with Image.open(tmp_path / "x.jpg") as image:
        # stb blends the last pair of columns with its two weights exchanged.
        assert_near(read_image(tmp_path / "x.jpg")[:, :, :52], image.crop((0, 0, 52, 37)), JPEG_LEVELS)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("name", "byte_order"), [("photo.jpg", "<"), ("photo.jpg", ">"), ("photo.png", ">")])
def test_turns_a_photo_upright(name, byte_order, orientation, tmp_path):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({0x10F: "a camera maker", 0x112: orientation})
    scene().save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        assert_near(read_image(tmp_path / name), ImageOps.exif_transpose(image), JPEG_LEVELS)
        assert_near(read_image(tmp_path / name, apply_exif_orientation=False), image, JPEG_LEVELS)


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
    write_image(tmp_path / "fine.JPEG", planes(scene(mode)), quality=100)
    write_image(tmp_path / "coarse.jpg", planes(scene(mode)), quality=10)
    assert (tmp_path / "coarse.jpg").stat().st_size < (tmp_path / "fine.JPEG").stat().st_size
    with Image.open(tmp_path / "fine.JPEG") as image:
        assert_near(brim.tensor(planes(image.convert(mode))), scene(mode), JPEG_LEVELS)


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


@pytest.mark.parametrize("name", ["x.png", "x.jpg"])
def test_refuses_a_file_that_is_cut_anywhere(name, tmp_path):
    scene().resize((9, 9)).save(tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for size in range(len(whole)):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(brim.FileError, match=f"{name}: is (truncated|not a PNG)"):
            read_image(tmp_path / name)


def test_says_what_is_wrong_with_a_file(tmp_path):
    def saved(name):
        scene().save(tmp_path / name)
        return (tmp_path / name).read_bytes()

    png, jpeg = saved("x.png"), saved("x.jpg")
    header = b"IHDR" + struct.pack(">II", 20000, 20000) + png[24:29]
    frame, tables = jpeg.index(b"\xff\xc0"), jpeg.index(b"\xff\xc4")
    for content, message in [
        (saved("x.gif"), "is not a PNG or JPEG"),
        (png[:60] + bytes([png[60] ^ 1]) + png[61:], "checksum"),
        (png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "20000 x 20000 pixels are past"),
        (jpeg[: frame + 5] + b"\xff" * 4 + jpeg[frame + 9 :], "65535 x 65535 pixels are past"),
        (jpeg[: frame + 1] + b"\xc9" + jpeg[frame + 2 :], "arithmetic"),
        (jpeg[: frame + 4] + b"\x0c" + jpeg[frame + 5 :], "8-bit only"),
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
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(427, 640, 3), dtype="uint8"))
    resize = in_mode(lambda x: brim.nn.functional.interpolate(x[None], size, mode=mode, antialias=True)[0])
    assert_near(resize(brim.tensor(planes(noise))), noise.resize(size[::-1], Image.Resampling[mode.upper()]))
