import pytest

from tests.support import TINY_POINTS, write_clouds


@pytest.fixture
def points_arguments():
    write_clouds("cad", splits=("train", "test"))
    write_clouds("scans", splits=("train", "test"), seed=1)
    return [
        "--config",
        "points_cpu.yaml",
        "--config",
        "method/ptsfa.yaml",
        "--data.source=cad",
        "--data.target=scans",
        *TINY_POINTS,
        "--trainer.check_val_every_n_epoch=1",
    ]
