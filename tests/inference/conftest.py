import os
import warnings

import pytest

from tests.support import TINY_IMAGES, TINY_POINTS, fit_run, write_bodies, write_clouds, write_images


def trained(tmp_path_factory, write, *arguments):
    folder, before = tmp_path_factory.mktemp("trained"), os.getcwd()  # noqa: PTH109
    os.chdir(folder)
    try:
        write("source"), write("target", seed=1)
        with warnings.catch_warnings(action="ignore"):
            run = fit_run(
                *arguments,
                "--data.source=source",
                "--data.target=target",
                "--data.steps_per_epoch=12",
                "--model.learning_rate=0.02",
            )
    finally:
        os.chdir(before)
    return folder / run / "checkpoints" / "last.ckpt"


@pytest.fixture(scope="session")
def points_checkpoint(tmp_path_factory, private_folders):
    arguments = ["--config=points_cpu.yaml", "--config=method/ptsfa.yaml", *TINY_POINTS, "--data.rotate=false"]
    return trained(tmp_path_factory, write_clouds, *arguments, "--data.target_up_axis=-z")


@pytest.fixture(scope="session")
def segmentation_checkpoint(tmp_path_factory, private_folders):
    write = lambda root, **options: write_bodies(root, ids=(10, 20, 30), **options)  # noqa: E731
    return trained(
        tmp_path_factory, write, "--config=segmentation_cpu.yaml", "--config=method/adabn.yaml", *TINY_POINTS
    )


@pytest.fixture(scope="session")
def images_checkpoint(tmp_path_factory, private_folders):
    arguments = ["--config=images.yaml", "--config=method/idal.yaml", *TINY_IMAGES, "--data.num_workers=0"]
    return trained(
        tmp_path_factory, write_images, *arguments, "--model.discriminator_width=8", "--model.pyramid_width=8"
    )
