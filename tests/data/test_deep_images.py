import shutil
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from tests.support import CLASSES, REAL_DATA, TINY_IMAGES, assert_identical, fit_run, needs_real_data, write_images
from uda_lightning import load, predict
from uda_lightning.data import Domain, ImageDataModule, read_image
from uda_lightning.data.images.preparation import ImagePreparation
from uda_lightning.errors import DataError, SettingError
from uda_lightning.inference.prediction import preparation_of

RAMP = np.linspace(0, 1, 32 * 32).reshape(32, 32)


def levels(image):
    return len(np.unique(np.asarray(image)))


def write_png(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def write_twins(root, deep_root, scale=1023):
    """Dark, middling and bright classes, which a range for each file would make alike."""
    random = np.random.default_rng(0)
    for label, name in enumerate(CLASSES):
        for number in range(4):
            pixels = random.integers(0, 86, (40, 48, 3)) + 85 * label
            write_png(f"{root}/{name}/{label}_{number}.png", pixels.astype(np.uint8))
            write_png(f"{deep_root}/{name}/{label}_{number}.png", (pixels * scale / 255).round().astype(np.uint16))


def inputs_of(data, domain):
    samples = data.catalog(domain).samples
    return torch.stack([inputs for inputs, _ in data.dataset(domain, list(range(len(samples))), training=False)])


@pytest.mark.parametrize("seed", range(60))
def test_a_tiff_is_its_picture_or_is_refused_for_its_bands(seed):
    random = np.random.default_rng(seed)
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731
    bands, orientation = pick(1, 1, 3, 3, 3, 2, 4, 8), int(random.integers(1, 9))
    kind, scale = pick(("u1", 255), ("u2", 65535), ("u2", 4095), ("i2", 1023), ("u4", 65535), ("f4", 1), ("f8", 255))
    picture = random.integers(0, 256, (20, 28, bands), np.uint8)
    values = picture * (scale / 255)
    values = (values if kind[0] == "f" else values.round()).astype(kind)
    planar = pick("contig", "separate") if bands > 1 else None
    tifffile.imwrite(
        "image.tif",
        (values.transpose(2, 0, 1) if planar == "separate" else values).squeeze(),
        photometric=pick("rgb", "minisblack") if bands == 3 else "minisblack",
        planarconfig=planar,
        compression=pick(None, "lzw", "zlib", "zstd", "packbits"),
        byteorder=pick("<", ">"),
        bigtiff=pick(False, False, True),
        tile=pick(None, (16, 16)),
        extratags=[(0x0112, "H", 1, orientation)],
    )
    if bands not in (1, 3):
        with pytest.raises(DataError, match=f"image.tif: it is a TIFF of {bands} bands"):
            read_image("image.tif")
        return
    expected = Image.fromarray(picture.squeeze()).convert("RGB")
    expected.getexif()[0x0112] = orientation
    np.testing.assert_array_equal(read_image("image.tif"), ImageOps.exif_transpose(expected))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_full_range_file_equals_its_8_bit_twin(channels, suffix):
    picture = np.random.default_rng(0).integers(10, 240, (20, 28, channels), np.uint8)
    if channels in (2, 4):
        picture[..., -1] = 255 * (picture[..., -1] > 100)
    write_png("twin.png", picture.squeeze())
    deep = picture.squeeze().astype(np.uint16) * 257
    if suffix == ".png":
        write_png("deep.png", deep)
    else:
        alpha = ["unassalpha"] if channels in (2, 4) else None
        tifffile.imwrite("deep.tif", deep, photometric="rgb" if channels > 2 else "minisblack", extrasamples=alpha)
    np.testing.assert_array_equal(read_image(f"deep{suffix}"), read_image("twin.png"))


def with_pixel(values, value):
    values = values.copy()
    values[3, 3] = value
    return values


@pytest.mark.parametrize(
    "values",
    [
        (RAMP * 4095).astype(np.uint16),
        (51241 + RAMP * 940).astype(np.uint16),
        with_pixel(RAMP * 1023, 65535).astype(np.uint16),
        with_pixel(np.dstack([RAMP * 3000] * 3), 65535).astype(np.uint16),
        (RAMP * 2000 - 1000).astype(np.int16),
        (RAMP * 25 - 30).astype(np.float32),
        (RAMP * 1e-9).astype(np.float32),
        RAMP + 1e9,
        *(with_pixel(RAMP, value).astype(np.float32) for value in (1.02, np.nan, np.inf, -np.inf, -3.4e38)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_ramp_is_kept(values):
    tifffile.imwrite("ramp.tif", values, photometric="rgb" if values.ndim == 3 else "minisblack")
    picture = np.asarray(read_image("ramp.tif"), int)
    assert levels(picture) > 180 and (np.diff(picture[4:, :, 0].ravel()) >= 0).all()


def test_what_a_file_says_about_its_values_is_followed():
    expected = (RAMP * 255).round().astype(np.uint8)
    deep = expected.astype(np.uint16) * 257
    tifffile.imwrite("inverted.tif", 65535 - deep, photometric="miniswhite")
    Path("colour.ppm").write_bytes(b"P6 32 32 65535\n" + np.dstack([RAMP * 1023] * 3).round().astype(">u2").tobytes())
    np.testing.assert_array_equal(read_image("inverted.tif").convert("L"), expected)
    np.testing.assert_array_equal(read_image("colour.ppm").convert("L"), expected)
    holes = np.where(RAMP < 0.25, -9999, RAMP).astype(np.float32)
    tifffile.imwrite("holes.tif", holes, extratags=[(42113, "s", 0, "-9999")])
    np.testing.assert_array_equal(read_image("holes.tif").convert("L"), expected * (RAMP >= 0.25))
    half_clear = np.dstack([deep // 2] * 3 + [np.full_like(deep, 32768)])
    tifffile.imwrite("premultiplied.tif", half_clear, photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_allclose(read_image("premultiplied.tif").convert("L"), (expected + 255.0) / 2, atol=0.51)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64)), "a HEIC image"),
        (lambda path: Image.new("RGB", (8, 8)).save(path, "JPEG2000"), "a JPEG 2000 image"),
        (lambda path: Image.new("RGB", (8, 8)).save(path, "PCX"), "a format that is read"),
        (lambda path: tifffile.imwrite(path, RAMP.astype(np.complex64)), "complex"),
        (lambda path: tifffile.imwrite(path, np.full((8, 8), np.nan, np.float32)), "all of its pixels are NaN"),
        (lambda path: path.touch(), "it is empty"),
    ],
)
def test_a_file_is_refused_for_what_it_is(write, cause):
    write(Path("image.jpg"))
    with pytest.raises(DataError, match=cause) as refusal:
        read_image("image.jpg")
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("name", ["cut.png", "cut.tif"])
def test_a_deep_file_that_is_cut_off_is_refused(name):
    values = np.random.default_rng(0).integers(0, 1024, (20, 28, 3), np.uint16)
    (write_png if name == "cut.png" else tifffile.imwrite)(name, values)
    content = Path(name).read_bytes()
    for length in range(1, len(content) - 40, 97):
        Path(name).write_bytes(content[:length])
        with pytest.raises(DataError, match=name):
            read_image(name)


def test_a_path_an_open_image_and_an_array_give_one_input():
    prepare, exif = ImagePreparation(16, value_range=(0, 1023)), Image.Exif()
    exif[0x0112] = 6
    values = np.random.default_rng(0).integers(0, 1024, (20, 28, 3), np.uint16)
    Image.fromarray((values // 4).astype(np.uint8)).save("turned.jpg", exif=exif)
    write_png("deep.png", values), tifffile.imwrite("deep.tif", values)
    for name in ("turned.jpg", "deep.png", "deep.tif"):
        with Image.open(name) as image:
            assert_identical([prepare(image), prepare(image)], [prepare(name)] * 2)
    assert_identical(prepare("turned.jpg"), prepare(np.rot90(np.asarray(Image.open("turned.jpg")), -1)))
    assert_identical([prepare(values), prepare(values.astype(float))], [prepare("deep.png")] * 2)
    for array in (values.transpose(2, 0, 1), np.zeros((8, 8, 4), np.float32), np.zeros(8), np.full((8, 8), "a")):
        with pytest.raises(DataError, match="an image must be"):
            prepare(array)


@pytest.mark.parametrize(("value_range", "message"), [(None, "stores no range"), ((0, 1023), "almost blank")])
def test_a_missing_or_unfit_range_is_reported_once(value_range, message):
    prepare = ImagePreparation(16, value_range=value_range)
    with pytest.warns(UserWarning, match=message) as caught:
        prepare(RAMP), prepare(RAMP)
    assert len(caught) == 1


@pytest.mark.parametrize("scale", [1023, 4095, 65535])
def test_a_deep_domain_gives_the_inputs_of_its_8_bit_twin(scale):
    write_twins("plain", "deep", scale)
    for data in (ImageDataModule("plain", "deep", image_size=16), ImageDataModule("deep", "plain", image_size=16)):
        assert_identical(inputs_of(data, Domain.SOURCE), inputs_of(data, Domain.TARGET))
    assert "value_range" not in data.preprocessing and data.value_range(Domain.SOURCE) == (0, scale)


def test_the_targets_range_needs_no_source_and_ignores_folders_and_outliers():
    random = np.random.default_rng(0)
    for number in range(20):
        values = with_pixel(30000 + 10 * number + RAMP * 500, 65535) if number else RAMP * 65535
        write_png(f"flat/{number}.png", values.astype(np.uint16))
        write_png(
            f"sorted/{('train', 'test')[number % 2]}/{CLASSES[number % 3]}/{random.random()}.png",
            values.astype(np.uint16),
        )
    write_png("flat/plain.png", np.zeros((8, 8), np.uint8)), Path("flat/broken.png").touch()
    flat, in_folders = (ImageDataModule("absent", name).preprocessing["value_range"] for name in ("flat", "sorted"))
    assert flat == in_folders == pytest.approx((30010, 30690), abs=2)


def test_sizes_are_upright_and_name_what_cannot_be_read():
    exif = Image.Exif()
    exif[0x0112] = 6
    write_png("webcam/a.png", np.ones((8, 12, 3), np.uint16)), Path("webcam/c.png").touch()
    Image.new("RGB", (30, 20)).save("webcam/b.jpg", exif=exif)
    *sizes, error = ImageDataModule("absent", "webcam").image_sizes(Domain.TARGET)
    assert sizes == [(12, 8), (20, 30)] and "c.png: it is empty" in str(error)


def test_a_given_range_replaces_the_measured_one():
    write_twins("plain", "deep")
    data = ImageDataModule("plain", "deep", image_size=16)
    data.setup("fit")
    data.target_range = [0, 2046]
    data.setup("test")
    samples, inputs = data.target_samples()
    assert_identical(inputs[0][0], ImagePreparation(16)(read_image(samples[0].path, (0, 2046))))
    with pytest.raises(SettingError, match="target_range must be two numbers"):
        ImageDataModule("plain", "deep", target_range=(5, 5))


def test_a_checkpoint_prepares_a_lone_image_by_the_targets_range():
    write_images("photos"), write_twins("plain", "deep")
    arguments = ["--config=images_cpu.yaml", "--config=method/dann.yaml", "--data.source=photos", "--data.target=deep"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model may have collapsed")
        model = load(fit_run(*arguments, *TINY_IMAGES) / "checkpoints" / "last.ckpt")
    shutil.copy("deep/bed/0_0.png", "dark.png")
    assert model.preprocessing["value_range"] == [0, 1023]
    assert_identical(preparation_of(model)("dark.png"), preparation_of(model)("plain/bed/0_0.png"))
    assert len(predict(model, "dark.png")) == 1


@needs_real_data
def test_the_measured_faults():
    refusals = {"eight_band_16.tif": "8 bands", "heic_named.jpg": "HEIC"}
    for path in (REAL_DATA / "faults" / "images").iterdir():
        if path.name in refusals:
            with pytest.raises(DataError, match=refusals[path.name]):
                read_image(path)
        elif path.name == "exif6.jpg":
            assert_identical(ImagePreparation(32)(Image.open(path)), ImagePreparation(32)(path))
        else:
            assert read_image(path).size == (32, 32) and levels(read_image(path)) > 150
