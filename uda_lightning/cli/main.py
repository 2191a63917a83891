"""Chooses the subcommand, and turns what can go wrong into a message and an exit status."""

import argparse
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from uda_lightning.cli.allocator import importing_for_good
from uda_lightning.cli.options import parse_options
from uda_lightning.configs import bundled_names
from uda_lightning.errors import DivergenceError, UserError

_COMMANDS = {
    "fit": ("training:fit", "adapt a model to the target, or resume a run with --ckpt_path"),
    "self-train": ("training:self_train", "self-train a finished run's checkpoint, in a new run"),
    "test": ("scoring:test", "score a checkpoint on its run's data, or on a CSV of labelled files"),
    "predict": ("predicting:predict", "classify or segment files with a checkpoint"),
    "compare": ("labelling:compare", "tell which of two checkpoints is better on a target"),
    "suggest": ("labelling:suggest", "choose the target files that are most worth labelling"),
    "export": ("exporting:export", "write a checkpoint's network as ONNX"),
    "inspect": ("inspection:inspect", "check the data before training"),
    "benchmark": ("benchmark:benchmark", "run scenarios x methods x settings x seeds, and make one table"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "uda-lightning",
        description="Unsupervised domain adaptation for point clouds and images. Start with: fit --config demo.yaml",
        epilog=f"Every command takes --quiet, which shows no progress. Bundled configs: {', '.join(bundled_names())}",
    )
    parser.add_argument("--version", action="version", version=version("uda-lightning"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _with_axes_attached(arguments: Sequence[str]) -> list[str]:
    """argparse would take the `-y` of `--up_axis -y` for a flag."""
    attached: list[str] = []
    for argument in arguments:
        if argument in ("-x", "-y", "-z") and attached and attached[-1].endswith("up_axis"):
            attached[-1] += f"={argument}"
        else:
            attached.append(argument)
    return attached


def _explained(error: BaseException | None) -> BaseException | None:
    """The error meant for the user, which jsonargparse and Lightning may have wrapped."""
    while error is not None and not isinstance(error, UserError | DivergenceError | OSError):
        error = error.__cause__
    return error


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for unusable input, 1 for other failures, 143 after SIGTERM."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Windows code page lacks → and τ, and most names from abroad
            stream.reconfigure(errors="backslashreplace")
    given = _with_axes_attached(sys.argv[1:] if arguments is None else arguments)
    words = [argument for argument in given if argument != "--quiet"]
    command = _parser().parse_args(words[:1] or ["--help"]).command
    options = parse_options(command, words[1:])
    if isinstance(options, str):
        print(options)
        return 0
    return _run(_COMMANDS[command][0], options, quiet="--quiet" in given)


def _run(function: str, options: argparse.Namespace, quiet: bool) -> int:
    with importing_for_good():
        from lightning.pytorch.utilities.exceptions import SIGTERMException

        from uda_lightning.runs.run import without_lightnings_advice
        from uda_lightning.terminal import quietly

    if str(Path.cwd()) not in sys.path:  # so that `--model my_method.Mine` finds a file here
        sys.path.append(str(Path.cwd()))
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        with without_lightnings_advice(), quietly(quiet):
            return resolve_name(f"uda_lightning.cli.{function}")(options)
    except SIGTERMException:  # Lightning would exit with 0
        print("Stopped by SIGTERM. Resume with fit --ckpt_path and the run's last.ckpt.", file=sys.stderr)
        return 128 + signal.SIGTERM
    except Exception as error:
        explained = _explained(error)
        if explained is None:
            raise
        print(f"Error: {explained}", file=sys.stderr)
        return 2 if isinstance(explained, UserError) else 1
