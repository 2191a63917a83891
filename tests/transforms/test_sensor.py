from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from tests.support import TINY_POINTS, blob, fit_run, run, write_clouds
from uda_lightning import SensorMatching, SourceOnly, adapt, load, load_recipe
from uda_lightning.data import IGNORED, Domain, PointCloudDataModule
from uda_lightning.data.needs import InputNeeds
from uda_lightning.networks import EdgePyramid
from uda_lightning.ops import farthest_points
from uda_lightning.ops.scanning import ScanSettings
from uda_lightning.transforms import SecondLook, VirtualSensor, fit_sensor

RECIPE = ["--config=points_cpu.yaml", "--data.source=cad", "--data.target=scans"]


def spheres(count=8, size=1024):
    return F.normalize(torch.randn(count, size, 3), dim=-1)


def settings(**values):
    return torch.tensor([[float(values.get(name, 0)) for name in ScanSettings._fields]])


def scanned(points, count=128, **values):
    """In the clouds' own coordinates, with the point that each came from."""
    sensor = VirtualSensor(num_points=count, normalize="none")
    return sensor.scan_with(points, settings(**values).expand(len(points), -1))


@pytest.mark.parametrize("normalize", ["unit_ball", "centre", "none"])
def test_a_cloud_that_is_not_scanned_stays_as_it_is(normalize):
    points, labels = 3 * torch.rand(4, 200, 3) + 5, torch.randint(5, (4, 200))
    result, carried = VirtualSensor(0.0, normalize=normalize)(points, labels)
    torch.testing.assert_close(result, points)
    assert torch.equal(carried, labels)


def test_one_viewpoint_sees_the_near_side_and_more_see_more():
    points = spheres(32)
    one, three = (scanned(points, viewpoints=number, elevation=0.5)[0].mean(1) for number in (1, 3))
    towards_sensor = F.normalize(one, dim=1)
    assert one.norm(dim=1).min() > 0.2 and towards_sensor[:, 2].mean() == pytest.approx(np.sin(0.5), abs=0.1)
    assert three.norm(dim=1).mean() < 0.7 * one.norm(dim=1).mean()


def test_cuts_scan_lines_and_noise_do_what_they_say():
    points = spheres()
    assert scanned(points, bottom_cut=0.5)[0][..., 2].min() > -0.02
    heights = scanned(points, scan_lines=4)[0][..., 2]
    assert ((heights + 1.02) * 2).frac().max() < 0.4
    noisy, origins = scanned(points, noise=0.05)
    errors = noisy - points.gather(1, origins[..., None].expand(-1, -1, 3))
    along, across, _ = torch.linalg.svdvals(errors).mean(0) / 128**0.5
    assert along == pytest.approx(0.05, rel=0.15) and across < 1e-4


def test_labels_follow_their_points_and_the_floor_has_none():
    points = spheres(size=300)  # so sparse that points must be added
    sensor = VirtualSensor(num_points=200, normalize="none", settings=settings(viewpoints=1, elevation=0.9, floor=0.2))
    result, labels = sensor(points, (points[..., 2] > 0).long())
    is_floor, heights = labels == IGNORED, result[..., 2]
    assert is_floor.any() and heights[is_floor].max() < -0.9
    clear = ~is_floor & (heights.abs() > 0.2)
    assert torch.equal(labels[clear], (heights[clear] > 0).long())


@pytest.mark.parametrize("sensor", [VirtualSensor, SecondLook])
def test_any_cloud_gives_a_finite_scan_of_its_own_place_and_size(sensor):
    for size in (2, 3, 17, 64, 1500):
        points = torch.randn(24, size, 3) * torch.randint(2, (24, 1, 3)).index_fill(2, torch.tensor([0]), 1) + 9
        result, _ = sensor()(points, torch.zeros(24))
        assert result.shape == points.shape and result.isfinite().all()
        radii = [(cloud - cloud.mean(1, keepdim=True)).norm(dim=-1).amax(1) for cloud in (result, points)]
        torch.testing.assert_close(result.mean(1), points.mean(1), atol=1e-3, rtol=0)
        assert (radii[0] <= radii[1] + 1e-3).all()  # the only two points of a scan may round to one place
        assert size < 10 or torch.allclose(*radii, atol=1e-3, rtol=0)


def test_fitting_finds_how_the_target_was_scanned():
    shapes = spheres(96, 2048) * (0.6 + 0.4 * torch.rand(96, 1, 3))
    shapes = torch.stack([shape[farthest_points(shape.numpy(), 1024)] for shape in shapes])

    def fitted(**values):
        found = fit_sensor(shapes[:48], scanned(shapes[48:], **values)[0])
        return ScanSettings(*found.T)

    clean, noisy = (fitted(viewpoints=1, elevation=0.4, closeness=0.3, noise=noise) for noise in (0, 0.05))
    assert (fitted().viewpoints == 0).float().mean() > 0.9 and (clean.viewpoints > 0).all()
    assert noisy.noise.mean() > 2 * clean.noise.mean()


def test_only_training_gets_the_dense_source():
    for label, name in enumerate("ab"):
        for number in range(10):
            for domain in ("cad", "scans"):
                Path(domain, name).mkdir(parents=True, exist_ok=True)
                np.save(f"{domain}/{name}/{number}.npy", blob(label, np.random.default_rng(number), 600))
    data = PointCloudDataModule("cad", "scans", num_points=32)
    plain = data.splits(Domain.SOURCE).val[0][0]
    data.serve(InputNeeds(dense_source=True))
    source, target = data.splits(Domain.SOURCE), data.splits(Domain.TARGET)
    assert [len(split[0][0]) for split in (source.train, source.pool, target.train)] == [600, 600, 32]
    assert torch.equal(source.val[0][0], plain)


def test_datasets_of_raw_clouds_get_the_same_recipe():
    random = np.random.default_rng(0)
    clouds = [(blob(number % 3, random, 300), number % 3) for number in range(12)]
    overrides = {"trainer.max_epochs": 1, "self_training.rounds": 1, "report": False, "data.num_points": 32}
    assert len(adapt(clouds, clouds, "points_cpu.yaml", overrides, quiet=True).predictions) == 12
    data = load_recipe(clouds, clouds, "points_cpu.yaml", overrides).data
    data.serve(InputNeeds(dense_source=True))
    assert len(data.splits(Domain.SOURCE).train[0][0]) == 300


def test_source_only_never_fits_the_sensor():
    assert not SourceOnly(num_classes=2, scan_like=1.0).extras.fit_sensor
    assert SensorMatching(num_classes=2).extras.fit_sensor


@pytest.mark.parametrize("flag", ["--data.rotate=false", "--data.normalize=centre"])
def test_data_that_keep_their_pose_turn_the_canonical_one_off(flag):
    write_clouds("cad"), write_clouds("scans", seed=1)
    folder = fit_run(*RECIPE, *TINY_POINTS, "--self_training.rounds=1", flag)
    assert not load(folder / "checkpoints" / "last.ckpt").network.poses_inputs


def test_inspect_draws_the_virtual_scans_between_the_domains():
    write_clouds("cad"), write_clouds("scans", seed=1)
    run("inspect", *RECIPE), run("inspect", *RECIPE, "--model.scan_like=0", "--output=plain.png")
    assert 2 * Image.open("samples.png").height == 3 * Image.open("plain.png").height


def test_the_pyramids_short_cut_gives_its_trunks_features():
    backbone, points = EdgePyramid((8, 8, 16), 32, k=4).eval(), torch.rand(3, 50, 3)
    features = backbone.trunk(points)
    assert torch.equal(backbone(points), features.pooled) and features.per_point.shape == (3, 50, 32)
