import ast
from graphlib import TopologicalSorter

from tests.support import REPOSITORY, python

LAYERS = [
    "cli",
    "runs",
    "testing",
    "inference",
    "methods",
    "callbacks",
    "training",
    "evaluation",
    "transforms",
    "estimation",
    "data",
    "networks",
    "losses",
    "ops",
    "terminal",
    "configs",
    "writing",
    "errors",
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    for depth, layer in enumerate(LAYERS):
        root = REPOSITORY / "uda_lightning" / layer
        for path in root.rglob("*.py") if root.is_dir() else [root.with_suffix(".py")]:
            for package, part, *_ in (f"{name}.".split(".") for name in imports_of(path)):
                assert package != "uda_lightning" or part in LAYERS[depth:], f"{path} imports {part}"
                assert package != "lightning" or depth < LAYERS.index("networks"), f"{path} imports Lightning"


def test_no_module_imports_itself_through_others():
    paths = (REPOSITORY / "uda_lightning").rglob("*.py")
    modules = {".".join(path.relative_to(REPOSITORY).with_suffix("").parts): path for path in paths}

    def module_of(name):
        parent = name.rpartition(".")[0]
        return next(
            (known for known in (name, f"{name}.__init__", parent, f"{parent}.__init__") if known in modules), None
        )

    graph = {name: set(map(module_of, imports_of(path))) - {None} for name, path in modules.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)  # a circle raises


def test_the_command_line_starts_without_the_heavy_libraries():
    heavy = {"numba", "timm", "wandb", "h5py", "trimesh", "laspy", "pypcd4", "gdown", "onnx"}
    script = "import sys, lightning; before = set(sys.modules); import uda_lightning.cli.training"
    script += "; print(*set(sys.modules) - before)"
    assert not heavy & set(python("-c", script).stdout.split())


def test_help_and_mistyped_commands_import_no_pytorch():
    script = """
import contextlib, sys
from uda_lightning.cli import main
commands = "fit self-train test predict compare suggest export inspect benchmark fti".split()
for arguments in (["--help"], ["predict", "--imput=a"], *([command, "--help"] for command in commands)):
    with contextlib.suppress(SystemExit):
        main(arguments)
print(*sys.modules)
"""
    assert not {"torch", "numpy"} & set(python("-c", script).stdout.split())
