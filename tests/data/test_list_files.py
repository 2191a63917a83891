from pathlib import Path

import numpy as np
import pytest

from tests.support import CLASSES, REAL_DATA, needs_real_data
from uda_lightning.data import Domain, ImageDataModule
from uda_lightning.data.images.readers import IMAGE_SUFFIXES
from uda_lightning.data.list_files import read_list
from uda_lightning.errors import DataError


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def write_list(name, entries):
    Path(name).write_text("".join(f"{path} {label}\n" for path, label in entries))
    return Path(name)


@pytest.mark.parametrize("seed", range(60))
def test_a_list_finds_its_own_domain_or_none(seed):
    random = np.random.default_rng(seed)
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731
    inner, has_webcam = pick("", "images/", "train/", "images/test/"), pick(True, True, False)
    layout, labelled = pick("{name}/{label}.jpg", "{name}/day/{label}.jpg", "{label}.jpg"), pick(True, True, False)
    tails = [inner + layout.format(name=name, label=label) for label, name in enumerate(CLASSES)]
    touch(*(f"office/{domain}/{tail}" for domain in ["amazon"] + ["webcam"] * has_webcam for tail in tails))
    prefix = pick("", "./", "/data/sets/", "D:/sets/")
    entries = [(f"{prefix}webcam/{tail}", label if labelled else "") for label, tail in enumerate(tails)]
    listing = write_list("list.txt", entries)
    for root in ("office", "office/webcam", f"office/webcam/{inner}", "office/amazon", f"office/amazon/{inner}"):
        is_findable = has_webcam and "amazon" not in root
        try:
            found = [sample.path for sample in read_list(listing, IMAGE_SUFFIXES, Path(root)).samples]
        except DataError as error:
            # A path is never found by its file's name alone.
            assert "Set root" in str(error) and (not is_findable or (layout == "{label}.jpg" and root != "office"))
        else:
            assert is_findable and found == [Path("office/webcam", tail) for tail in tails]


def test_a_domain_is_told_by_its_neighbour_whatever_its_inner_folder_is_called():
    touch(*(f"office/{domain}/rgb/{name}/0.jpg" for domain in ("amazon", "webcam") for name in CLASSES))
    listing = write_list("list.txt", [(f"/sets/webcam/rgb/{name}/0.jpg", label) for label, name in enumerate(CLASSES)])
    with pytest.raises(DataError, match=r"Line 1 .* in webcam, but the file found is in .*amazon"):
        read_list(listing, IMAGE_SUFFIXES, Path("office/amazon"))


def test_a_list_may_span_domains_and_lead_through_a_link():
    entries = [(f"{domain}/{name}/0.jpg", label) for domain in ("art", "clipart") for label, name in enumerate(CLASSES)]
    touch(*(f"unpacked/{path}" for path, _ in entries))
    Path("linked").symlink_to("unpacked/art")
    entries = [(f"/sets/home/{path}", label) for path, label in entries]
    assert len(read_list(write_list("both.txt", entries), IMAGE_SUFFIXES, Path("unpacked")).samples) == 6
    assert len(read_list(write_list("art.txt", entries[:3]), IMAGE_SUFFIXES, Path("linked")).samples) == 3


@pytest.mark.parametrize("seed", range(30))
def test_one_relabelled_line_changes_no_other_class(seed):
    random = np.random.default_rng(seed)
    names = random.permutation(["bed", "chair", "lamp", "sofa", "table"]).tolist()
    count = random.choice([1, 2, 3, 9])
    entries = [[f"a/{name}/{row}.jpg", label] for label, name in enumerate(names) for row in range(count)]
    touch(*(path for path, _ in entries))
    place = random.integers(len(entries))
    old = entries[place][1]
    entries[place][1] = new = (old + random.integers(1, len(names))) % len(names)
    with pytest.warns(UserWarning, match=rf"these lines .*\b{place + 1}\b"):
        labels = [sample.label for sample in read_list(write_list("a.txt", entries), IMAGE_SUFFIXES).samples]
    if count == 1:  # nothing says which of the two lines was changed
        names[new] = str(new)
    assert labels == [names[label] for _, label in entries]


@pytest.mark.filterwarnings("error")
def test_folders_that_are_not_classes_give_no_names():
    entries = [(f"a/{day}/{row}.jpg", int(row > 17)) for day in ("monday", "friday") for row in range(20)]
    touch(*(path for path, _ in entries))
    catalog = read_list(write_list("a.txt", entries), IMAGE_SUFFIXES)
    assert [sample.label for sample in catalog.samples] == [label for _, label in entries]


def test_a_class_spelt_in_another_case_is_not_counted_as_wrong():
    touch("a/bed/0.jpg", "a/chair/0.jpg", "b/bed/0.jpg", "b/Chair/0.jpg")
    write_list("a.txt", [("a/bed/0.jpg", 0), ("a/chair/0.jpg", 1)])
    write_list("b.txt", [("b/bed/0.jpg", 0), ("b/Chair/0.jpg", 1)])
    with pytest.raises(DataError, match="not among bed, chair: Chair"):
        ImageDataModule("a.txt", "b.txt").labels(Domain.TARGET)


@needs_real_data
@pytest.mark.parametrize("kind", ["relative", "absolute"])
def test_webcams_published_list_is_not_read_from_amazon(kind):
    listing = REAL_DATA / "lists" / f"office31_webcam_{kind}.txt"
    assert len(read_list(listing, IMAGE_SUFFIXES, REAL_DATA / "office31" / "webcam").samples) == 795
    with pytest.raises(DataError, match="another domain"):
        read_list(listing, IMAGE_SUFFIXES, REAL_DATA / "office31" / "amazon")
