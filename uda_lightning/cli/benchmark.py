"""The `benchmark` command: every combination in a suite, each as a run of its own, and one table."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from filelock import FileLock, Timeout

from uda_lightning.errors import require, some_of
from uda_lightning.evaluation import chosen_validation
from uda_lightning.evaluation.tables import Result, edited_tables, write_tables
from uda_lightning.runs.configs import read_config
from uda_lightning.runs.metrics_file import read_metrics
from uda_lightning.runs.suites import Job, jobs_of, narrowed
from uda_lightning.terminal import is_quiet
from uda_lightning.writing import refuse_to_replace


def _fit(arguments: list[str]) -> int:
    """In a process of its own, so that a run can use DDP, and one that fails does not take the others with it."""
    return subprocess.run(
        [sys.executable, "-m", "uda_lightning", "fit", *arguments, *["--quiet"] * is_quiet()]
    ).returncode


def _run(job: Job, output: Path, place: str) -> bool:
    """Finish a job unless it is finished or another process is at it. Returns whether nothing failed."""
    folder = job.folder(output)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            if job.files(output, "results.json"):
                return True
            print(f"Running {job} ({place})", flush=True)
            resume = [f"--ckpt_path={path}" for path in job.files(output, "checkpoints/last.ckpt")[-1:]]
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
        method=job.row,
        last=last,
        label_free=history[chosen_validation(history, label_free_score)][score],
        best=max(last, *(row[score] for row in history)),
        seconds=results["training_seconds"],
        oracle=results["oracle"],
    )


def _edited(output: Path) -> list[Path]:
    if not output.is_dir():
        return []
    with FileLock(output / ".lock"):  # another shard may be writing them
        return edited_tables(output)


def benchmark(options: argparse.Namespace) -> int:
    shard = re.fullmatch(r"(\d+)/(\d+)", options.shard)
    require(shard and int(shard[1]) < int(shard[2]), "--shard is I/N, with I from 0 to N - 1.")
    assert shard is not None
    suite = narrowed(read_config(options.suite), options.scenario, options.method, options.seed)
    output, jobs = options.output or Path("runs", Path(options.suite).stem), jobs_of(suite, options.for_runs)
    folders = [job.folder(output) for job in jobs]  # a mistake anywhere shows before any run
    if options.list:
        print(*(f"{job}\t{folder}" for job, folder in zip(jobs, folders, strict=True)), sep="\n")
        return 0

    refuse_to_replace([] if options.overwrite else _edited(output))
    share = [] if options.table_only else jobs[int(shard[1]) :: int(shard[2])]
    failed = [job for place, job in enumerate(share, 1) if not _run(job, output, f"{place} of {len(share)}")]
    score, label_free_score = suite.get("score", "target_accuracy"), suite.get("label_free_score", "information")
    results = [
        _result(job, path, score, label_free_score) for job in jobs for path in job.files(output, "results.json")[-1:]
    ]
    require(
        results or not options.table_only or not any(output.glob("runs/*/*/results.json")),
        f"The runs in {output} have other settings: repeat the flags that they were run with.",
    )
    scenarios, methods = list(dict.fromkeys(job.scenario for job in jobs)), [job.row for job in jobs]
    output.mkdir(parents=True, exist_ok=True)
    with FileLock(output / ".lock"):  # shards may finish together
        refuse_to_replace([] if options.overwrite else edited_tables(output))
        print(write_tables(output, results, scenarios, methods, suite["published"], score, label_free_score))
    print(f"{len(results)} of {len(jobs)} runs have finished. The tables are in {output}.")
    if failed:
        print(f"Failed: {some_of(failed, 20)}", file=sys.stderr)
    return int(bool(failed))
