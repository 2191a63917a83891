from pathlib import Path

import numpy as np
import pytest

from tests.support import TINY_IMAGES, TINY_POINTS, run, write_bodies, write_clouds, write_images

pytestmark = pytest.mark.filterwarnings("ignore:.*fourth column")


@pytest.fixture
def inspected(capsys):
    def lines(recipe, *flags, status=0):
        run("inspect", f"--config={recipe}", "--data.source=source", "--data.target=target", *flags, status=status)
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return lines


def test_an_unlabelled_target_is_described_and_not_said_to_match(inspected):
    write_clouds("source"), write_clouds("target", flat=True, seed=1)
    cube = np.random.default_rng(0).uniform(10, 14, (200, 3))
    np.save("target/stray.npy", np.vstack([cube, np.zeros((7, 3)), [900, 0, 0]]))
    *_, source, target, verdict, _ = inspected("points_cpu.yaml", *TINY_POINTS)
    assert source.startswith("The source has 12 clouds of 48 points") and source.endswith("removed: none.")
    assert "13 clouds of 48 to 208 (median 48) points" in target and target.endswith("removed: 8 from 1 of them.")
    assert f"to {np.ptp(cube, axis=0).max():.4g} " in target and verdict.endswith("could not be checked.")


def test_per_point_labels_are_counted(inspected):
    write_bodies("source"), write_bodies("target", ids=(1, 2), seed=1)
    lines = inspected("segmentation_cpu.yaml", *TINY_POINTS)
    source, target = (
        np.concatenate([np.load(f)[:, 3] for f in Path(name).rglob("*.npy")]) for name in ("source", "target")
    )
    assert {f"{label} {sum(source == label)} {sum(target == label)}" for label in (1, 2, 3)} <= set(lines)
    assert "Only in the source: 3" in lines and lines[-2].endswith("all among the source's.")


def test_images_have_their_sizes_and_a_broken_one_is_named(inspected):
    write_images("source"), write_images("target", seed=1)
    Path("target/bed/0_0.jpg").write_bytes(b"")
    lines = inspected("images_cpu.yaml", *TINY_IMAGES, status=1)
    assert "The target has 11 readable images, 48 pixels wide and 40 high." in lines
    assert any("0_0.jpg" in line for line in lines) and not any("Every sample" in line for line in lines)


def test_a_layout_is_asked_for_and_then_taken_by_each_command(inspected, points_checkpoint, capsys):
    write_clouds("source"), Path("target").mkdir()
    points = np.load("source/table/2_0.npy")
    np.savetxt("target/a.csv", np.column_stack([1001 + np.arange(48), points]), "%.17g", ",")
    assert "--data.target_columns" in " ".join(inspected("points_cpu.yaml", *TINY_POINTS, status=1))
    inspected("points_cpu.yaml", *TINY_POINTS, "--data.target_columns=id,x,y,z", "--overwrite")
    predict = ["predict", "--ckpt_path", points_checkpoint, "--input", "source/table/2_0.npy", "target/a.csv"]
    run(*predict, "--columns=id,x,y,z")
    first, second = (line.split(",")[1:] for line in Path("predictions.csv").read_text().splitlines()[1:])
    assert first == second
