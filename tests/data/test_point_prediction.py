"""What prediction does about strays and columns."""

import numpy as np
import pytest

from tests.support import TINY_POINTS, blob, fit_run, write_bodies, write_clouds
from uda_lightning import predict

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")
CLEAN = blob(2, np.random.default_rng(0), 300) + 5
SPOILED = np.vstack([np.zeros((20, 3)), [90, 0, 0], CLEAN])


def checkpoint(recipe, *options):
    folders = ["--data.source=cad", "--data.target=cad", "--self_training.rounds=0"]
    return fit_run(f"--config={recipe}", *folders, *TINY_POINTS, *options) / "checkpoints" / "last.ckpt"


def test_strays_change_no_answer_and_the_targets_columns_are_remembered():
    write_clouds("cad")
    model = checkpoint("points_cpu.yaml", "--data.target_columns=id,x,y,z")
    np.savetxt("with_ids.txt", np.c_[1001 + np.arange(321), SPOILED])
    results = [
        predict(model, cloud)[0] for cloud in (CLEAN, SPOILED, "with_ids.txt")
    ]  # alone, so that they round alike
    results += predict(model, SPOILED[:, ::-1].reshape(3, 107, 3), columns="organised:z,y,x")
    assert [result.removed_points for result in results] == [0, 21, 21, 21]
    np.testing.assert_array_equal([result.features for result in results], [results[0].features] * 4)
    (kept,) = predict(model, SPOILED, remove_strays=False)
    assert kept.removed_points == 0 and not np.array_equal(kept.features, results[0].features)


def test_removed_points_keep_their_rows_in_segmentation():
    write_bodies("cad")
    clean, spoiled = predict(checkpoint("segmentation_cpu.yaml"), [CLEAN, SPOILED])
    np.testing.assert_array_equal(spoiled.points, SPOILED)
    assert spoiled.point_labels.tolist() == [-1] * 21 + clean.point_labels.tolist() and spoiled.removed_points == 21
