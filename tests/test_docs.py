"""Runs the manual's `python` and `console` blocks on a miniature. Blocks marked `sh` need other hardware or data."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

from tests.support import REPOSITORY, TINY_POINTS, TINY_SCENES, fit_run, run, write_clouds, write_street
from uda_lightning.data.points.cloud import Cloud
from uda_lightning.data.points.preparation import PointPreparation

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
SHORT = [*TINY_POINTS, "--self_training.epochs_per_round=1"]
SHORT_FOR_SCENES = [*TINY_SCENES, "--self_training.rounds=1"]
pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")


def blocks(page, *languages):
    return re.findall(
        rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python", "console")], ids=lambda page: page.stem
)
def test_the_snippets_run(page, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    write_clouds("cad"), write_clouds("scans", seed=1, flat=page.stem != "benchmarks")
    trimesh.creation.box().export("scans/scan.ply")
    Path("labels.csv").write_text("path,class\nscans/scan.ply,bed\n")
    if page.stem == "scenes":
        write_street("surveyed.laz"), write_street("new_site/tile.laz", 1)
        recipe = ["--config=scenes_cpu.yaml", "--data.source=surveyed.laz", "--data.target=new_site", *SHORT_FOR_SCENES]
        shutil.copy(fit_run(*recipe) / "checkpoints" / "last.ckpt", ".")
    elif any("last.ckpt" in text for _, text in blocks(page, "python", "console")):
        recipe = ["--config=points_cpu.yaml", "--config=method/ptsfa.yaml", "--data.source=cad", "--data.target=scans"]
        shutil.copy(fit_run(*recipe, *TINY_POINTS) / "checkpoints" / "last.ckpt", ".")
        shutil.copy("last.ckpt", "source_only.ckpt")
    namespace = {"__name__": "snippet"}
    exec(blocks(REPOSITORY / "docs" / "point_clouds.md", "python")[-1][1], namespace)  # the ONNX recipe links to it
    for language, text in blocks(page, "python", "console", "yaml"):
        if language == "python":
            exec(text, namespace)
        elif language == "yaml":
            Path("my_suite.yaml").write_text(text, encoding="utf-8")
        for line in text.splitlines() if language == "console" else ():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "uda-lightning"
            short = SHORT_FOR_SCENES if page.stem == "scenes" else SHORT
            run(*arguments, *short * ("--config" in arguments or arguments[0] == "benchmark"))


@pytest.mark.parametrize("up_axis", ["x", "y", "z", "-x", "-y", "-z"])
def test_the_manuals_preparation_is_the_librarys(up_axis):
    text = blocks(REPOSITORY / "docs" / "prediction.md", "python")[-1][1]
    exec(text.partition("session =")[0], snippet := {})
    for size, normalize in ((20, "none"), (200, "centre"), (200, "unit_ball")):
        points = np.vstack([np.random.default_rng(size).normal(3, 2, (size, 3)), [np.nan] * 3])
        ours = PointPreparation(32, normalize, up_axis)(Cloud(points)).points
        np.testing.assert_allclose(snippet["prepare"](points, 32, normalize, up_axis, "points"), ours, atol=1e-6)


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {link}"
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
            ], f"{page.name}: {link}"


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for _, text in blocks(PAGES[0], "sh") for line in text.splitlines() if "pytest" in line]
    assert command in (REPOSITORY / ".ci" / "run").read_text().splitlines()
