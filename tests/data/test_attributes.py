from pathlib import Path

import numpy as np
import pytest

from tests.support import TINY_POINTS, blob, fit_run, results_of, run, street
from uda_lightning import predict
from uda_lightning.data import Domain, PointCloudDataModule, SceneDataModule
from uda_lightning.data.points.attributes import comparable
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.errors import DataError

RANDOM = np.random.default_rng(0)
POINTS, INTENSITY, COLOUR = RANDOM.normal(size=(50, 3)), RANDOM.random(50), RANDOM.integers(0, 256, (50, 3))
ALL = np.arange(50)


def attributes_of(path, **options):
    cloud = read_cloud(Path(path), with_attributes=True, **options)
    return comparable(cloud.attributes, ("intensity", "colour"), ALL, (0, 0, 1))


def test_every_format_and_range_gives_the_same_values():
    expected = np.column_stack([(INTENSITY.argsort().argsort() + 0.5) / 25, COLOUR / 127.5]) - 1
    np.savez("a.npz", points=POINTS, intensity=INTENSITY * 4000 - 2048, colors=COLOUR / 255)
    np.savetxt(
        "a.txt", np.column_stack([POINTS, COLOUR * 257, INTENSITY**2]), header="x y z Red Green Blue scalar_Intensity"
    )
    np.column_stack([POINTS, INTENSITY, COLOUR]).astype("<f4").tofile("a.bin")
    packed = (COLOUR @ (1 << 16, 1 << 8, 1)).astype("<u4").view("<f4")
    header = "FIELDS x y z intensity rgb\nSIZE 4 4 4 4 4\nTYPE F F F F F\nWIDTH 50\nHEIGHT 1\nPOINTS 50\nDATA binary\n"
    rows = np.column_stack([POINTS.astype("<f4"), INTENSITY.astype("<f4"), packed])
    Path("a.pcd").write_bytes(header.encode() + rows.tobytes())
    fields = "".join(f"property float {name}\n" for name in ("x", "y", "z", "intensity", "red", "green", "blue"))
    header = f"ply\nformat ascii 1.0\nelement vertex 50\n{fields}end_header"
    np.savetxt("a.ply", np.column_stack([POINTS, INTENSITY, COLOUR]), header=header, comments="")
    for name in ("a.npz", "a.txt", "a.bin", "a.pcd", "a.ply"):
        np.testing.assert_allclose(
            attributes_of(name, columns="x,y,z,i,r,g,b" * (name == "a.bin")), expected, atol=1e-6
        )


def test_a_normal_counts_by_its_steepness_whatever_its_sign_and_length():
    normals = {"normals": np.array([[0, 2, 0], [0, -1, 0], [1, 0, 0], [0.8, 0.6, 0]])}
    np.testing.assert_allclose(
        comparable(normals, ["normals"], np.arange(4), (0, 1, 0))[:, 0], [1, 1, -1, 0.2], atol=1e-6
    )


@pytest.mark.parametrize("recipe", ["points_cpu.yaml", "segmentation_cpu.yaml"])
def test_objects_and_parts_that_differ_only_in_colour_are_learnt(recipe):
    random, per_point = np.random.default_rng(0), recipe.startswith("segmentation")
    for domain, white in (("cad", 255), ("scans", 1)):
        for number in range(16):
            labels = random.integers(2, size=48) if per_point else np.full(48, number % 2)
            Path(domain, str(number % 2)).mkdir(parents=True, exist_ok=True)
            arrays = {"points": blob(0, random), "rgb": white * np.eye(3)[labels]} | {"label": labels}
            np.savez(Path(domain, str(number % 2), f"{number}.npz"), **arrays)
    data = ["--data.source=cad", "--data.target=scans", "--data.attributes=[colour]", "--data.steps_per_epoch=15"]
    folder = fit_run("--config", recipe, *TINY_POINTS, *data, "--self_training.rounds=1", "--model.learning_rate=0.02")
    assert results_of(folder)["target_accuracy"] > 0.9
    (result,) = predict(folder / "checkpoints" / "last.ckpt", "scans/1/1.npz")
    assert per_point or result.class_name == "1"
    run("inspect", "--config", recipe, *data)


def test_the_label_column_is_never_an_attribute():
    points, labels, _ = street()
    for domain in Domain:
        Path(domain).mkdir()
        np.column_stack([points, labels]).astype("<f4").tofile(f"{domain}/a.bin")
    columns = {f"{domain}_columns": "x,y,z,intensity" for domain in Domain}
    assert not SceneDataModule(*Domain, label_column=3, **columns).preparations[Domain.TARGET].attributes
    for kind, options in ((SceneDataModule, {}), (PointCloudDataModule, {"per_point": True})):
        with pytest.raises(DataError, match="no intensity"):
            kind(*Domain, label_column=3, attributes=["intensity"], **columns, **options).summary(Domain.TARGET)


def test_a_colour_in_words_is_left_alone():
    np.save("a.npy", np.rec.fromarrays([*POINTS.T, ["#ff0000"] * 50], names="x,y,z,rgb"))
    assert not read_cloud(Path("a.npy"), with_attributes=True).attributes
