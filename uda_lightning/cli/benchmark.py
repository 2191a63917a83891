"""The `benchmark` command: every combination in a suite, each as a run of its own, and one table."""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from uda_lightning.cli.configs import read_config
from uda_lightning.cli.metrics_file import read_metrics
from uda_lightning.cli.parsing import AdaptationCLI
from uda_lightning.cli.stored_settings import with_absolute_paths
from uda_lightning.errors import require, some_of
from uda_lightning.evaluation import chosen_validation
from uda_lightning.evaluation.tables import Figures, Result, write_tables
from uda_lightning.methods import METHODS

_SUITE_KEYS = ("arguments", "scenarios", "methods", "settings", "seeds", "score", "label_free_score", "published")
_BASELINE = {"SourceOnly": "--config method/source_only.yaml"}


@dataclass(frozen=True)
class Job:
    scenario: str
    method: str
    setting: str
    seed: int
    arguments: list[str]

    def __str__(self) -> str:
        return " ".join(part for part in (self.scenario, self.method, self.setting, f"seed {self.seed}") if part)

    def folder(self, output: Path) -> Path:
        """Named by the resolved config, so a run is reused exactly when nothing about it has changed."""
        settings = with_absolute_paths(AdaptationCLI("benchmark", self.arguments).settings())
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
        return output / "runs" / f"{settings['model']['class_path'].rpartition('.')[2]}-{digest}"


def _axis(suite: dict[str, Any], key: str) -> dict[str, str]:
    entries = suite.get(key) or {"": ""}
    if key == "methods" and isinstance(entries, list):
        unknown = [name for name in entries if name not in METHODS]
        require(not unknown, f"The suite lists {some_of(unknown)}; the built-in methods are {some_of(METHODS, 30)}.")
        entries = {METHODS[name].__name__: f"--config method/{name}.yaml" for name in entries}
    require(
        isinstance(entries, dict) and all(isinstance(value, str | None) for value in entries.values()),
        f"The suite's {key} must map each name to a line of fit arguments.",
    )
    return {str(name): value or "" for name, value in entries.items()}


def jobs_of(suite: dict[str, Any], extra: list[str]) -> list[Job]:
    unknown = [key for key in suite if key not in _SUITE_KEYS]
    require(not unknown, f"A suite has no key {some_of(unknown)}. It has {some_of(_SUITE_KEYS, 10)}.")
    require(suite.get("scenarios") and suite.get("methods"), "A suite needs scenarios and methods.")
    seeds = suite.get("seeds", [0])
    require(
        isinstance(seeds, list) and all(isinstance(seed, int) for seed in seeds), "seeds must be a list of integers."
    )
    scenarios, methods, settings = (
        _axis(suite, "scenarios"),
        _BASELINE | _axis(suite, "methods"),
        _axis(suite, "settings"),
    )
    return [
        Job(
            scenario,
            method,
            setting,
            seed,
            [
                *shlex.split(
                    f"{suite.get('arguments', '')} {scenarios[scenario]} {methods[method]} {settings[setting]}"
                ),
                *("--data.validate_on_test=true", f"--seed_everything={seed}", *extra),
            ],
        )
        for seed, scenario, setting, method in product(dict.fromkeys(seeds), scenarios, settings, methods)
    ]


def _finished(folder: Path) -> Path | None:
    return max(folder.glob("*/results.json"), default=None)


def _fit(arguments: list[str]) -> int:
    """In a process of its own, so that a run can use DDP, and one that fails does not take the others with it."""
    return subprocess.run([sys.executable, "-m", "uda_lightning", "fit", *arguments]).returncode


def _run(job: Job, folder: Path) -> bool:
    """Finish a job unless it is finished or another process is at it. Returns whether nothing failed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            if _finished(folder):
                return True
            print(f"Running {job}", flush=True)
            resume = [f"--ckpt_path={path}" for path in sorted(folder.glob("*/checkpoints/last.ckpt"))[-1:]]
            return _fit([*job.arguments, f"--trainer.default_root_dir={folder}", *resume]) == 0
    except Timeout:
        return True


def _result(job: Job, path: Path, score: str, label_free_score: str) -> Result:
    results = json.loads(path.read_text(encoding="utf-8"))
    require(score in results, f"The run {job} has no {score}: is its target labelled, and the suite's score right?")
    rows = [
        {name.removeprefix("val/"): row[name] for name in row} for row in read_metrics(path.with_name("metrics.csv"))
    ]
    history = [row for row in rows if score in row] or [results]
    require(
        label_free_score in history[0] and not label_free_score.startswith("target_"),
        f"{label_free_score} is not a label-free score.",
    )
    last = results[score] if results["checkpoint_rule"] == "last epoch" else history[-1][score]
    return Result(
        scenario=job.scenario,
        method=" ".join(part for part in (job.method, job.setting) if part),
        last=last,
        label_free=history[chosen_validation(history, label_free_score)][score],
        best=max(last, *(row[score] for row in history)),
        seconds=results["training_seconds"],
        oracle=results["oracle"],
    )


def benchmark(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "uda-lightning benchmark", allow_abbrev=False, epilog="Other arguments, such as --data.root, go to every run."
    )
    parser.add_argument("suite", help="a YAML file, or a bundled one such as suite/pointda.yaml")
    parser.add_argument("--output", type=Path, help="the folder for runs and tables; runs/<suite> by default")
    parser.add_argument("--shard", default="0/1", help="I/N runs every N-th job from the I-th, counted from 0")
    parser.add_argument("--table_only", action="store_true", help="run nothing, and tabulate what has finished")
    options, extra = parser.parse_known_args(arguments)
    shard = re.fullmatch(r"(\d+)/(\d+)", options.shard)
    require(shard and int(shard[1]) < int(shard[2]), "--shard is I/N, with I from 0 to N - 1.")
    assert shard is not None
    suite, output = read_config(options.suite), options.output or Path("runs", Path(options.suite).stem)
    jobs = [(job, job.folder(output)) for job in jobs_of(suite, extra)]  # a mistake anywhere shows before any run

    share = [] if options.table_only else jobs[int(shard[1]) :: int(shard[2])]
    failed = [job for job, folder in share if not _run(job, folder)]
    score, label_free_score = suite.get("score", "target_accuracy"), suite.get("label_free_score", "information")
    results = [_result(job, path, score, label_free_score) for job, folder in jobs if (path := _finished(folder))]
    published: Figures = suite.get("published") or {}
    output.mkdir(parents=True, exist_ok=True)
    with FileLock(output / ".lock"):  # shards may finish together
        print(write_tables(output, results, list(_axis(suite, "scenarios")), published, score, label_free_score))
    print(f"{len(results)} of {len(jobs)} runs have finished. The tables are in {output}.")
    if failed:
        print(f"Failed: {some_of(failed, 20)}", file=sys.stderr)
    return int(bool(failed))
