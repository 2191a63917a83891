from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support import CLASSES, REAL_DATA, needs_real_data, write_images
from uda_lightning.data import Domain, ImageDataModule, read_image
from uda_lightning.data.images.preparation import ImagePreparation
from uda_lightning.data.images.readers import IMAGE_SUFFIXES
from uda_lightning.data.list_files import read_list
from uda_lightning.errors import DataError

GREY = np.repeat(np.linspace(0, 255, 24).astype(np.uint8)[None], 16, axis=0)
PHOTO = Image.fromarray(GREY).convert("RGB")


def save_rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=100)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.png", lambda path: PHOTO.convert("L").save(path)),
        ("alpha.png", lambda path: PHOTO.convert("RGBA").save(path)),
        ("palette.gif", lambda path: PHOTO.convert("L").convert("P").save(path)),
        ("cmyk.JPG", lambda path: PHOTO.convert("CMYK").save(path, quality=100)),
        ("deep.png", lambda path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path)),
        ("deep.tif", lambda path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path)),
        ("float.tif", lambda path: Image.fromarray(GREY.astype(np.float32) / 255).save(path)),
        ("webp.tif", lambda path: tifffile.imwrite(path, np.asarray(PHOTO), compression="webp")),
        ("rotated.jpeg", save_rotated),
        ("photo.webp", lambda path: PHOTO.save(path, lossless=True)),
    ],
)
def test_photos_as_people_have_them(name, save):
    save(name)
    np.testing.assert_allclose(np.asarray(read_image(name), float), np.asarray(PHOTO, float), atol=2)


def test_what_lies_under_transparent_pixels_is_not_shown():
    Image.new("RGBA", (4, 4), (200, 0, 0, 0)).save("clear.png")
    assert np.asarray(read_image("clear.png")).min() == 255


@pytest.mark.parametrize("augmentation", ["none", "flip", "crop", "resized_crop"])
@pytest.mark.parametrize("size", [(1, 5000), (300, 200)])
def test_any_shape_of_image_is_prepared(size, augmentation):
    assert ImagePreparation(32)(Image.new("RGB", size), augmentation).shape == (3, 32, 32)


@pytest.mark.parametrize("domain", ["photos", "webcam"])
def test_clutter_is_skipped_and_a_corrupt_image_is_named_before_training(domain):
    write_images("photos/images"), write_images("webcam", flat=True)
    for clutter in (".DS_Store", "._0_0.jpg", "Thumbs.db"):
        Path("webcam", clutter).write_text("x"), Path("photos/images/bed", clutter).write_text("x")
    data = ImageDataModule("photos", "webcam")
    assert data.class_names == list(CLASSES) and data.split_sizes()["target"] == {"train": 12}
    broken = next(Path(domain).rglob("0_1.jpg"))
    broken.write_bytes(broken.read_bytes()[:-200])
    with pytest.raises(DataError, match=r"0_1\.jpg"):
        ImageDataModule("photos", "webcam").setup("fit")


@pytest.mark.parametrize("seed", range(30))
def test_list_files_as_they_circulate(seed):
    random = np.random.default_rng(seed)
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731
    names = ("Drill", "Alarm Clock", "TV, flat 2")
    files = sorted(write_images("data/Real World", names, count=1).rglob("*.jpg"))
    prefix = pick("Real World/", "./Real_World/", "/somewhere/else/Real_World/", "C:/sets/RealWorld/")
    template, slash = pick("{} {}", "{}\t{}", "{},{}", '"{}";{}', "{}  {} "), pick("/", "\\")
    lines = [
        template.format(f"{prefix}{file.parent.name}/{file.name}".replace("/", slash), names.index(file.parent.name))
        for file in files
    ]
    text = pick("", "\ufeff") + pick("", "path,label\n", "My list\n\n") + pick("\n", "\r\n", "\n\n").join(lines)
    Path("data/list.txt").write_bytes(text.encode())
    catalog = read_list(Path("data/list.txt"), IMAGE_SUFFIXES)
    assert [(sample.path, sample.label) for sample in catalog.samples] == [(file, file.parent.name) for file in files]
    assert catalog.numbering == dict(enumerate(names))


def test_lists_are_matched_by_name_and_may_each_lack_a_class():
    write_images("a", ("bed", "chair", "lamp", "table"), 1), write_images("b", ("bed", "chair", "lamp", "table"), 1)
    Path("a.txt").write_text("a/table/3_0.jpg 0\na/bed/0_0.jpg 1\na/lamp/2_0.jpg 3\n")
    Path("b.txt").write_text("b/bed/0_0.jpg 0\nb/chair/1_0.jpg 1\nb/table/3_0.jpg 3\n")
    data = ImageDataModule("a.txt", "b.txt")
    with pytest.warns(UserWarning, match="no chair"):
        assert data.labels(Domain.TARGET) == [1, 3, 0]
    assert data.class_names == ["table", "bed", "lamp"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a/bed/gone.jpg 0", "Line 2.*does not exist"),
        ("a/bed/0_0.jpg one", "Line 2.*class number"),
        ("a/bed/0_", "Line 2"),
        ("0,/sets/a/bed/0_0.jpg", "Line 2.*number before its path"),
    ],
)
def test_a_bad_line_is_named(line, message):
    write_images("a", count=1)
    Path("a.txt").write_text(f"a/bed/0_0.jpg 0\n{line}\n")
    with pytest.raises(DataError, match=message):
        read_list(Path("a.txt"), IMAGE_SUFFIXES)


def test_a_list_of_another_domain_is_not_read_from_this_one():
    write_images("office/webcam/images")
    Path("office/dslr.txt").write_text("/data/office/dslr/images/bed/0_0.jpg 0\n")
    with pytest.raises(DataError, match="not under"):
        read_list(Path("office/dslr.txt"), IMAGE_SUFFIXES)


@needs_real_data
@pytest.mark.parametrize("target", ["relative", "absolute"])
def test_the_published_office31_lists(target):
    lists = REAL_DATA / "lists"
    data = ImageDataModule(
        lists / "office31_amazon_relative.txt", lists / f"office31_webcam_{target}.txt", root=REAL_DATA / "office31"
    )
    assert data.num_classes == 31 and data.class_names[5] == "calculator" and len(data.labels(Domain.TARGET)) == 795
    assert all("webcam" in sample.path.parts for sample in data.catalog(Domain.TARGET).samples)
