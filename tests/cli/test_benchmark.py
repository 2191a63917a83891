import csv
import shlex
import statistics
from pathlib import Path

import pytest
import yaml

from tests.support import results_of, run
from uda_lightning.cli import benchmark, main
from uda_lightning.evaluation.tables import Result, write_tables

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")


@pytest.fixture
def started(monkeypatch):
    """The runs that get started. They run in this process, to save its start-up each time."""
    commands = []
    monkeypatch.setattr(benchmark, "_fit", lambda arguments: commands.append(arguments) or main(["fit", *arguments]))
    return commands


def write_suite(arguments, **changes):
    suite = {
        "scenarios": {"cad→scans": shlex.join(arguments)},
        "methods": ["mcc"],
        "seeds": [0, 1],
        "published": {"MCC": {"cad→scans": 61.5}},
    }
    Path("suite.yaml").write_text(yaml.safe_dump(suite | changes))


def test_shards_share_the_runs_and_finished_ones_are_skipped(points_arguments, started):
    write_suite(points_arguments)
    run("benchmark", "suite.yaml", "--shard=1/2")
    assert len(started) == 2
    run("benchmark", "suite.yaml")
    run("benchmark", "suite.yaml")
    assert len(started) == 4

    baseline, mcc = csv.DictReader(Path("runs/suite/table.csv").read_text().splitlines())
    accuracies = [
        100 * results_of(path.parent)["target_accuracy"]
        for path in Path("runs/suite/runs").glob("MCC-*/*/results.json")
    ]
    assert (baseline["method"], mcc["seeds"], mcc["published"]) == ("SourceOnly", "2", "61.5")
    assert float(mcc["last_epoch_mean"]) == pytest.approx(statistics.mean(accuracies), abs=0.01)
    assert float(mcc["last_epoch_deviation"]) == pytest.approx(statistics.stdev(accuracies), abs=0.01)
    assert float(mcc["best_epoch_oracle_mean"]) >= max(float(mcc["last_epoch_mean"]), float(mcc["label_free_mean"]))

    next(Path("runs/suite/runs").glob("MCC-*/*/results.json")).unlink()
    run("benchmark", "suite.yaml")
    assert len(started) == 5 and started[-1][-1].endswith("last.ckpt")
    write_suite(points_arguments, methods={"MCC": "--config method/mcc.yaml --model.temperature 2"})
    run("benchmark", "suite.yaml")
    assert len(started) == 7


def test_a_run_that_was_resumed_with_other_settings_leaves_the_table(points_arguments, started, capsys):
    write_suite(points_arguments, seeds=[0])
    run("benchmark", "suite.yaml")
    table = Path("runs/suite/table.md").read_text()
    run("benchmark", "suite.yaml", "--table_only", "--trainer.max_epochs=4", status=2)
    assert Path("runs/suite/table.md").read_text() == table

    (checkpoint,) = Path("runs/suite/runs").glob("MCC-*/*/checkpoints/last.ckpt")
    run("fit", "--ckpt_path", checkpoint, "--trainer.max_epochs=5")
    run("benchmark", "suite.yaml", "--table_only")
    assert "1 of 2 runs have finished" in capsys.readouterr().out
    run("benchmark", "suite.yaml")
    assert "2 of 2 runs" in capsys.readouterr().out and "ckpt_path" not in started[-1][-1]
    assert results_of(checkpoint.parents[1])["epoch"] == 4


def test_one_cell_of_a_bundled_suite_is_run_beside_a_new_method(capsys):
    cell = ["benchmark", "suite/pointda.yaml", "--scenario=M->S*", "--seed=7", "--method=PTSFA"]
    run(*cell, "--method", "Mine=--config method/mcc.yaml", "--list")
    jobs = [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()]
    assert jobs == [f"M→S* {method} seed 7" for method in ("SourceOnly", "PTSFA", "Mine")]
    run(*cell, "--table_only")
    rows = csv.DictReader(Path("runs/pointda/table.csv").read_text().splitlines())
    assert [(row["method"], row["published"]) for row in rows] == [("SourceOnly", "43.8"), ("PTSFA", "58.5")]
    run(*cell, "--method=PTSAF", status=2)


def test_a_mistake_anywhere_in_a_suite_shows_before_any_run(points_arguments, started):
    write_suite(points_arguments, methods={"MCC": "--config method/mcc.yaml --model.typo 2"})
    run("benchmark", "suite.yaml", status=2)
    assert not started


def test_tables_mark_what_is_published_or_oracle_and_keep_names_as_text():
    results = [
        Result(scenario, "=A_1|<b>", score, 0.5, 0.9, 120, True)
        for scenario, score in [("x", 0.2), ("x", 0.4), ("y", 0.6), ("y", 0.6)]
    ]
    markdown = write_tables(
        Path(), results, ["x", "y"], ["=A_1|<b>"], {"DAS": {"mean": 75.9}}, "target_accuracy", "information"
    )
    assert "| mean | =A\\_1\\|&lt;b&gt; (oracle) | 2 | 45.0 ± 7.1 | 50.0 ± 0.0 | 90.0 ± 0.0 | 2.0 |  |" in markdown
    assert (
        "| mean | DAS | 0 |  |  |  |  | 75.9 |" in markdown
        and "Best epoch (oracle)" in markdown
        and "not measured here" in markdown
    )
    assert "x,'=A_1" in Path("table.csv").read_text()
    assert r"=A\_1$|$$<$b$>$ (oracle) & 2 & 30.0 $\pm$ 14.1" in Path("table.tex").read_text()


def test_a_table_that_was_edited_is_kept(points_arguments, started):
    write_suite(points_arguments, seeds=[0])
    run("benchmark", "suite.yaml", "--table_only")
    Path("runs/suite/table.md").write_text("with my remarks")
    run("benchmark", "suite.yaml", status=2)
    assert not started and Path("runs/suite/table.md").read_text() == "with my remarks"
    run("benchmark", "suite.yaml", "--table_only", "--overwrite")
    assert "Scenario" in Path("runs/suite/table.md").read_text()
