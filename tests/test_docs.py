"""Runs the manual's `python` and `console` blocks on a miniature. Blocks marked `sh` need other hardware or data."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import trimesh

from tests.support import REPOSITORY, TINY_POINTS, fit_run, run, write_clouds

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
SHORT = [*TINY_POINTS, "--self_training.epochs_per_round=1"]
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
    if any("last.ckpt" in text for _, text in blocks(page, "python", "console")):
        recipe = ["--config=points_cpu.yaml", "--config=method/ptsfa.yaml", "--data.source=cad", "--data.target=scans"]
        shutil.copy(fit_run(*recipe, *TINY_POINTS) / "checkpoints" / "last.ckpt", ".")
    for language, text in blocks(page, "python", "console", "yaml"):
        if language == "python":
            exec(text, {"__name__": "snippet"})
        elif language == "yaml":
            Path("my_suite.yaml").write_text(text, encoding="utf-8")
        for line in text.splitlines() if language == "console" else ():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "uda-lightning"
            run(*arguments, *SHORT * ("--config" in arguments or arguments[0] == "benchmark"))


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
