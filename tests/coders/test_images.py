import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import netlink as nl
from netlink.coders import pictures

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.integers(0, 256, (6, 8, 3), np.uint8)
RGB, GREY = nl.NetEncoder.image((8, 6)), nl.NetEncoder.image((8, 6), "Grayscale")


def photo(width=403, height=301):
    """Smooth, and different under every turn and flip."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return Image.fromarray((np.dstack([x, y, 0.5 + 0.5 * np.sin(9 * x * y)]) * 255).astype(np.uint8))


def saved(image, path, **options):
    image.save(path, **options)
    return path


def test_pixels_are_scaled_and_put_channels_first():
    expected = NOISE.transpose(2, 0, 1) / 255
    for same in (NOISE, NOISE.tolist(), NOISE / 255, NOISE.astype(np.uint16) * 257, Image.fromarray(NOISE)):
        np.testing.assert_allclose(RGB(same), expected, atol=1e-6)
    encoder = nl.NetEncoder.image((8, 6), scale=255, mean=(1, 2, 3), std=2, channel_order="BGR")
    for same in (NOISE, Image.fromarray(NOISE)):
        np.testing.assert_allclose(encoder(same), (expected[::-1] * 255 - [[[1]], [[2]], [[3]]]) / 2, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (9, 9), 51), (51, 51, 51)),
        ("bits.png", Image.new("1", (9, 9), 1), (255, 255, 255)),
        ("palette.GIF", Image.new("RGB", (9, 9), (255, 0, 51)).quantize(), (255, 0, 51)),
        ("alpha.png", Image.new("RGBA", (9, 9), (255, 0, 0, 51)), (255, 204, 204)),
        ("grey-alpha.png", Image.new("LA", (9, 9), (0, 51)), (204, 204, 204)),
        ("palette-alpha.png", Image.new("RGBA", (9, 9), (9, 9, 9, 0)).quantize(), (255, 255, 255)),
        ("cmyk.JPG", Image.new("CMYK", (9, 9), (255, 0, 0, 0)), (0, 255, 255)),
        ("cmyk.tif", Image.new("CMYK", (9, 9), (0, 255, 0, 0)), (255, 0, 255)),
        ("deep.png", Image.fromarray(np.full((9, 9), 1000, np.uint16)), (1000 / 257,) * 3),
        ("deep.tif", Image.fromarray(np.full((9, 9), 1000, ">u2")), (1000 / 257,) * 3),
        ("deep.pgm", Image.fromarray(np.full((9, 9), 1000, np.int32)), (1000 / 257,) * 3),
        ("float.tif", Image.new("F", (9, 9), 0.25), (63.75,) * 3),
    ],
)
def test_every_kind_of_file(tmp_path, name, image, colour):
    path = saved(image, tmp_path / name)
    np.testing.assert_allclose(RGB(path).transpose(1, 2, 0) * 255, np.broadcast_to(colour, (6, 8, 3)), atol=0.01)
    np.testing.assert_allclose(GREY(path) * 255, np.dot(colour, [0.299, 0.587, 0.114]), atol=0.51)


@pytest.mark.parametrize("ending", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, ending, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = saved(photo(), tmp_path / f"a.{ending}", exif=exif)
    encoder = nl.NetEncoder.image((40, 24))
    with open(path, "rb") as file, Image.open(file) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_allclose(encoder(path), encoder(upright), atol=0.03)
    with open(path, "rb") as file, Image.open(file) as image:
        np.testing.assert_allclose(encoder(image), encoder(upright), atol=1.01 / 255)
        assert image.size in ((403, 301), (301, 403))


@pytest.mark.parametrize("color_space", ["RGB", "Grayscale"])
def test_every_route_gives_the_same_pixels(tmp_path, monkeypatch, color_space):
    encoder = nl.NetEncoder.image((20, 14), color_space)
    array = RANDOM.integers(0, 256, (90, 70, 3), np.uint8)
    png = saved(Image.fromarray(array), tmp_path / "a.png")
    for same in (png, Image.fromarray(array), array.transpose(2, 0, 1)[None], [array, NOISE]):
        np.testing.assert_array_equal(encoder(same).reshape(-1, *encoder.shape)[0], encoder(array))
    deep = saved(Image.fromarray(RANDOM.integers(0, 4096, (30, 30)).astype(np.uint16)), tmp_path / "deep.png")
    paths = [saved(photo(200 + n, 150), tmp_path / f"{n}.jpg") for n in range(20)] + [deep, png]
    singly, rows = np.array([encoder(path) for path in paths]), RANDOM.integers(len(paths), size=50)
    for threads, room in [(1, 0), (3, 0), (3, 3000), (3, 10**9)]:
        monkeypatch.setattr(pictures, "thread_count", lambda threads=threads: threads)
        monkeypatch.setattr(pictures, "cache_bytes", lambda room=room: room)
        column = encoder.column(paths, "the input")
        column.preload()
        np.testing.assert_array_equal((column.take(rows) * encoder.scaling[0]).astype(np.float32), singly[rows])
    for path in paths:
        path.unlink()
    assert len(column.take(rows)) == 50


@pytest.mark.parametrize("room", [0, 10**9])
@pytest.mark.parametrize("ending", ["jpg", "png", "bmp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_damaged_file_is_named_before_training_whether_cached_or_not(tmp_path, monkeypatch, room, ending, kept):
    monkeypatch.setattr(pictures, "cache_bytes", lambda: room)
    good = saved(photo(), tmp_path / f"good.{ending}")
    content = good.read_bytes()
    good.write_bytes(content + b"appended by a camera")
    (tmp_path / f"bad.{ending}").write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(nl.DataError, match=rf"Image 3 of the input, .*bad\.{ending}"):
        RGB.column([good] * 3 + [tmp_path / f"bad.{ending}"], "the input").preload()


def test_files_are_known_by_content_and_not_by_place(tmp_path):
    one, copy, other = (saved(Image.fromarray(a), tmp_path / f"{n}.bmp") for n, a in enumerate([NOISE, NOISE, ~NOISE]))
    identity = [list(RGB.column([path], "the input").identity()) for path in (one, copy, other)]
    assert identity[0] == identity[1] != identity[2]


@pytest.mark.parametrize(
    ("encoder", "shape", "count"),
    [
        (RGB, (9, 9), None),
        (RGB, (9, 9, 3), None),
        (GREY, (9, 9, 1), None),
        (GREY, (9, 9, 4), None),
        (GREY, (1, 9, 9), 1),
        (GREY, (3, 9, 9), 3),
        (RGB, (5, 9, 9), 5),
        (RGB, (2, 9, 9, 3), 2),
        (RGB, (2, 3, 9, 9), 2),
        (GREY, (2, 1, 9, 9), 2),
        (nl.NetEncoder.image(4, "Grayscale"), (7, 4, 4), 7),
        (nl.NetEncoder.image(3), (3, 3, 3), None),
    ],
)
def test_one_image_or_a_batch(encoder, shape, count):
    for value in (np.zeros(shape, np.uint8), np.zeros(shape, np.uint8).tolist()):
        assert encoder(value).shape == (encoder.shape if count is None else (count, *encoder.shape))


@pytest.mark.parametrize(
    ("encoder", "value", "message"),
    [
        (RGB, np.zeros((3, 9, 9)), "channels first, or 3 grey images"),
        (nl.NetEncoder.image(4, "Grayscale"), np.zeros((4, 4, 4)), "4 channels, or 4 grey images"),
        (RGB, np.full((9, 9), 200.0), "floats from 200"),
        (RGB, np.full((9, 9), np.nan), "NaN"),
        (RGB, np.full((9, 9), 300), "integers from 300"),
        (RGB, np.zeros((2, 9, 9, 9)), "1 to 4 channels"),
        (RGB, np.zeros((2, 81)).ravel(), "an image is height x width"),
        (RGB, [NOISE, None], "Image 1 .* must be a path"),
        (RGB, "nowhere.png", "nowhere.png, cannot be read .* No such file"),
        (RGB, iter([NOISE]), "list"),
    ],
)
def test_what_is_no_image_or_is_ambiguous_is_named(encoder, value, message):
    with pytest.raises(nl.DataError, match=message):
        encoder(value)


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, database=None)
@given(
    kind=st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM"]),
    edits=st.lists(st.tuples(st.integers(0, 700), st.integers(0, 2), st.binary(max_size=2)), min_size=1, max_size=4),
)
def test_a_damaged_file_gives_pixels_or_a_data_error(tmp_path_factory, kind, edits):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(Image.fromarray(NOISE), io.BytesIO(), format=kind, exif=exif).getvalue()
    for start, length, scrap in edits:
        start %= len(content)
        content = content[:start] + scrap + content[start + length :]
    path = tmp_path_factory.mktemp("image") / "a"
    path.write_bytes(content)
    try:
        pixels = RGB(path)
    except nl.DataError:
        return
    assert pixels.shape == RGB.shape
    assert -0.5 <= pixels.min() <= pixels.max() <= 1.5
