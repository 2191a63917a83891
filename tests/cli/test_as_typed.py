"""Each command as a user types it: in a process of its own, with every default on, under a time limit."""

import json
import re
from pathlib import Path

from tests.support import fill_in, python, results_of, write_bodies, write_clouds

RECIPE = ["--config", "points_cpu.yaml", "--data.source", "cad", "--data.target", "scans"]
TWO_PROCESSES = ["--trainer.devices", "2", "--trainer.accelerator", "cpu"]


def command(*arguments, **environment):
    return python("-m", "uda_lightning", *arguments, env=environment)


def test_a_run_on_two_processes_and_all_that_follows_it():
    write_clouds("cad"), write_clouds("scans", seed=1)
    done = command("fit", *RECIPE, *TWO_PROCESSES)
    (folder,) = Path("runs").iterdir()
    epochs = re.findall(r"^Epoch (\d+)/55, ([\w-]+): .* left$", done.stderr, re.MULTILINE)
    phases = ["adaptation"] * 50 + ["self-training"] * 5
    assert epochs == [(str(number), phase) for number, phase in enumerate(phases, 1)]
    assert not {"\x1b", "\r"} & set(done.stdout + done.stderr) and len(done.stdout + done.stderr) < 6000
    assert re.search(r"^Target accuracy: [\d.]+% on 12 samples", done.stdout, re.MULTILINE)
    assert all(
        str(folder / name) in done.stdout and (folder / name).exists() for name in ("predictions.csv", "report.html")
    )

    checkpoint = ["--ckpt_path", folder / "checkpoints" / "last.ckpt"]
    assert json.loads(command("test", *checkpoint).stdout)["target_accuracy"] == results_of(folder)["target_accuracy"]
    assert "Epoch 10/10, self-training" in command("self-train", *checkpoint).stderr
    assert "Wrote 12 predictions" in command("predict", *checkpoint, "--input", "scans").stdout
    assert "Wrote 3 samples to label" in command("suggest", *checkpoint, "--input", "scans", "--count", "3").stdout
    fill_in("suggested.csv")
    done = command(
        "fit", "--start_from", checkpoint[1], "--data.target", "scans", "--data.target_labels", "suggested.csv"
    )
    assert "on 9 samples" in done.stdout and "Target labels given for training: 3." in done.stdout
    second = Path(done.stdout.rpartition("Run folder: ")[2].strip(), "checkpoints", "last.ckpt")
    assert "of 9 samples" in command("compare", checkpoint[1], second, "--input", "scans").stdout
    command("export", *checkpoint)
    assert Path("model.onnx").stat().st_size > 100_000


def test_inspect():
    write_bodies("cad"), write_bodies("scans", seed=1)
    done = command("inspect", "--config", "segmentation_cpu.yaml", *RECIPE[2:])
    assert "Wrote samples.png" in done.stdout and Path("samples.png").exists()


def test_a_benchmark_and_the_help_in_a_windows_code_page():
    write_clouds("cad"), write_clouds("scans", seed=1)
    suite = {"scenarios": {"cad→scans": " ".join(RECIPE)}, "methods": ["source_only"]}
    Path("suite.yaml").write_text(json.dumps(suite, ensure_ascii=False), encoding="utf-8")
    assert (
        r"| cad\u2192scans | SourceOnly | 1 |" in command("benchmark", "suite.yaml", PYTHONIOENCODING="cp1252").stdout
    )
    assert r"\u03c4" in command("fit", "--model.help", "PTSFA", PYTHONIOENCODING="cp1252").stdout
