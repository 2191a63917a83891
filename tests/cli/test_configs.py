import inspect
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from tests.support import (
    TINY_IMAGES,
    TINY_POINTS,
    TINY_SCENES,
    fit_run,
    results_of,
    run,
    small,
    write_bodies,
    write_clouds,
    write_images,
    write_shards,
    write_street,
)
from uda_lightning import AdaptationModule
from uda_lightning.configs import bundled_names
from uda_lightning.methods import METHODS
from uda_lightning.methods.extras import Extras
from uda_lightning.runs.configs import read_config
from uda_lightning.runs.parsing import RunConfig
from uda_lightning.runs.suites import jobs_of

FOLDERS = ["--data.source=source", "--data.target=target"]
RECIPES = [f"{kind}{size}.yaml" for kind in ("points", "segmentation", "scenes", "images") for size in ("", "_cpu")]
OVERLAYS = ("wandb.yaml", "oracle.yaml", "self_training.yaml", "self_training_paper.yaml")
POINTDA_CLASSES = ("bathtub", "bed", "bookshelf", "cabinet", "chair", "lamp", "monitor", "plant", "sofa", "table")
pytestmark = pytest.mark.filterwarnings("ignore:.*are published", "ignore:The model may have collapsed")


def write_pointda(root="data/pointda/PointDA_data"):
    for name in ("modelnet", "shapenet"):
        write_clouds(f"{root}/{name}", POINTDA_CLASSES, ("train", "test"), count=1)
    write_shards(f"{root}/scannet", 10, count=1)


def write_graspnet():
    for folder in ("train/Synthetic", "train/Real", "test/Real"):
        for camera in ("kinect", "realsense"):
            write_clouds(f"data/graspnet/GraspNetPointClouds/{folder}/{camera}", ("0", "1", "2"), suffix=".xyz")


def write_domainnet():
    for name, splits in (("clipart", ""), ("painting", "splits")):
        files = sorted(write_images(f"data/domainnet/{name}").rglob("*.jpg"))
        Path("data/domainnet", splits).mkdir(exist_ok=True)
        for split, listed in (("train", files[::2]), ("test", files[1::2])):
            lines = [f"{name}/{file.parent.name}/{file.name} {file.name[0]}\n" for file in listed]
            Path("data/domainnet", splits, f"{name}_{split}.txt").write_text("".join(lines))


def miniature(config):
    """Write a config's data in its real layout, and return the arguments that make the run tiny."""
    kind = config.removesuffix(".yaml").removesuffix("_cpu").split("_")[0]
    domains = ("source", "target")
    {
        "demo": lambda: None,
        "points": lambda: [write_clouds(name) for name in domains],
        "segmentation": lambda: [write_bodies(name) for name in domains],
        "scenes": lambda: [write_street(f"{name}/a.laz", seed) for seed, name in enumerate(domains)],
        "images": lambda: [write_images(name) for name in domains],
        "pointda": write_pointda,
        "graspnet": write_graspnet,
        "pointsegda": lambda: [
            write_bodies(f"data/pointsegda/PointSegDAdataset/{name}") for name in ("adobe", "faust")
        ],
        "office31": lambda: [
            write_images(f"data/office31/domain_adaptation_images/{name}/images") for name in ("amazon", "webcam")
        ],
        "office": lambda: [
            write_images(f"data/office_home/OfficeHomeDataset_10072016/{name}") for name in ("Art", "Clipart")
        ],
        "visda2017": lambda: [
            write_images(f"data/visda2017/{name}", ("aeroplane", "bus", "train")) for name in ("train", "validation")
        ],
        "domainnet": write_domainnet,
    }[kind]()
    is_points = kind in ("demo", "points", "segmentation", "pointda", "graspnet", "pointsegda")
    tiny = TINY_SCENES if kind == "scenes" else TINY_POINTS if is_points else TINY_IMAGES
    arguments = [*tiny, "--data.num_workers=0", *FOLDERS * (config in RECIPES)]
    return arguments + ["--data.shapes_per_class=2"] * (kind == "demo")


@pytest.mark.parametrize("config", [name for name in bundled_names() if "/" not in name and name not in OVERLAYS])
def test_every_bundled_config_trains_on_a_miniature(config):
    settings = read_config(config)
    short = ["--self_training.rounds=1", "--self_training.epochs_per_round=1"] * ("self_training" in settings)
    short += ["--model.warmup_epochs=1", "--model.stage_epochs=1"] * settings["model"]["class_path"].endswith("PTSFA")
    folder = fit_run("--config", config, *miniature(config), *short)
    score = "miou" if "seg" in config or "scenes" in config else "accuracy"
    assert {f"source_{score}", f"target_{score}"} <= results_of(folder).keys()
    assert {"config.yaml", "metrics.csv", "predictions.csv"} <= {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("name", METHODS)
def test_every_overlay_trains_and_tests_from_its_checkpoint(name):
    kind = {"fixbi": "images", "adapt_segmap": "segmentation", "selective_adabn": "scenes"}.get(name, "points")
    recipe = f"{kind}_cpu.yaml"
    sizes = [f"--model.{option}={value}" for option, value in small(METHODS[name]).items()]
    folder = fit_run("--config", recipe, "--config", f"method/{name}.yaml", *miniature(recipe), *sizes)
    assert results_of(folder)["method"] == METHODS[name].__name__
    run("test", "--ckpt_path", folder / "checkpoints" / "last.ckpt")


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_overlay_gives_exactly_its_method(recipe):
    shared = [*inspect.signature(AdaptationModule).parameters, *asdict(Extras())]
    alone = RunConfig("fit", ["--config", recipe, *FOLDERS]).settings()
    for name, method in METHODS.items():
        settings = RunConfig("fit", ["--config", recipe, "--config", f"method/{name}.yaml", *FOLDERS]).settings()
        arguments, defaults = settings["model"]["init_args"], asdict(Extras())
        for kind in reversed(method.__mro__[: method.__mro__.index(AdaptationModule) + 1]):
            defaults |= {option: parameter.default for option, parameter in inspect.signature(kind).parameters.items()}
        kept = ("backbone", "backbone_options", "bottleneck_dim", "freeze_backbone", "optimizer", "learning_rate")
        kept += ("backbone_lr_scale", "weight_decay", "lr_schedule", "canonical_pose")
        assert arguments == {
            option: alone["model"]["init_args"][option] if option in kept else defaults[option] for option in arguments
        }
        assert arguments.keys() - set(shared) <= read_config(f"method/{name}.yaml")["model"]["init_args"].keys()
        assert (
            settings["model"]["class_path"] == f"uda_lightning.{method.__name__}"
            and settings["self_training"]["rounds"] == 0
        )
        assert (settings["data"], settings["trainer"]) == (alone["data"], alone["trainer"])


@pytest.mark.parametrize("name", [name for name in bundled_names() if name.startswith("suite/")])
def test_every_line_of_a_bundled_suite_parses(name):
    suite = read_config(name)
    jobs = [job for job in jobs_of(suite, []) if job.seed == 0]
    for job in jobs:
        if job.scenario == jobs[0].scenario or job.method == jobs[0].method:
            assert job.folder(Path()).name
    assert all(figures.keys() <= {*suite["scenarios"], "mean"} for figures in suite["published"].values())


def test_pointda_follows_the_benchmarks_protocol():
    import torch

    from uda_lightning.data import Domain, PointDA10

    write_pointda("PointDA_data")
    write_clouds("PointDA_data/shapenet", POINTDA_CLASSES, ("validation",), count=1)  # no part of the benchmark
    shutil.make_archive("download", "zip", base_dir="PointDA_data")
    shutil.rmtree("PointDA_data")
    data = PointDA10("shapenet", "scannet", root="download.zip", num_points=48, eval_batch_size=10)
    assert data.class_names == list(POINTDA_CLASSES)
    assert data.split_sizes()["target"] == {"train": 8, "val": 2, "test": 10}
    source, target = (next(iter(loader)) for loader in data.test_dataloader())
    # Classes 1, 4 and 7 are stored long in y. That is up, except for ShapeNet's plants.
    assert source.inputs.std(1).argmax(1)[[1, 4, 7]].tolist() == [2, 2, 1]
    assert target.inputs.std(1).argmax(1)[[1, 4, 7]].tolist() == [2, 2, 2]
    assert torch.equal(source.labels, target.labels) and len(data.catalog(Domain.SOURCE).samples) == 20


def test_a_missing_benchmark_says_what_to_fetch_and_where_to_put_it(capsys, monkeypatch):
    import gdown

    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(gdown, "download", offline)
    run("fit", "--config", "pointda_m2s.yaml", status=2)
    message = capsys.readouterr().err
    assert (
        "drive.google.com" in message and "data/pointda/PointDA_data.zip" in message and len(message.splitlines()) == 3
    )


def test_a_benchmark_is_downloaded_checked_and_unpacked_once():
    import hashlib
    import threading
    from http.server import HTTPServer, SimpleHTTPRequestHandler

    from uda_lightning.data.benchmarks.download import Download, locate
    from uda_lightning.errors import DataError

    write_images("served/wrapper/amazon")
    md5 = hashlib.md5(Path(shutil.make_archive("set", "gztar", "served")).read_bytes()).hexdigest()
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set.tar.gz"
        with pytest.raises(DataError, match="download failed"):
            locate(Path("root"), ["amazon"], Download("set.tar.gz", url, "0" * 32), True)
        found = locate(Path("root"), ["amazon"], Download("set.tar.gz", url, md5), True)
        server.shutdown()
    assert (
        len(list(found.rglob("*.jpg"))) == 12
        and locate(Path("root"), ["amazon"], Download("set.tar.gz", url), False) == found
    )


def test_the_oracle_is_source_only_on_other_data():
    assert read_config("oracle.yaml") == {
        **read_config("method/source_only.yaml"),
        "data": {"init_args": {"oracle": True}},
    }


def test_a_section_that_is_written_twice_is_refused(capsys):
    Path("mine.yaml").write_text("data:\n  batch_size: 4\ntrainer:\n  max_epochs: 3\ndata:\n  num_points: 8\n")
    run("fit", "--config=points_cpu.yaml", "--config=mine.yaml", *FOLDERS, status=2)
    assert "data is set on line 1 and again on line 5" in capsys.readouterr().err


def test_what_an_anchor_brings_in_may_be_overridden():
    Path("mine.yaml").write_text("a: &a {x: 1, y: 2}\nb: &b {<<: *a, x: 3}\nc: {<<: *b, y: 4}\n")
    assert read_config("mine.yaml") == {"a": {"x": 1, "y": 2}, "b": {"x": 3, "y": 2}, "c": {"x": 3, "y": 4}}


@pytest.mark.parametrize(
    "model", ["{init_args: {backbone_options: {dropout: 0.1}}}", "{backbone_options: {dropout: 0.1}}"]
)
def test_an_overlays_backbone_options_merge_as_the_flag_does(model):
    Path("mine.yaml").write_text(f"model: {model}")
    by_overlay, by_flag = (
        RunConfig("fit", ["--config=points_cpu.yaml", last, *FOLDERS]).settings()
        for last in ("--config=mine.yaml", "--model.backbone_options.dropout=0.1")
    )
    assert by_overlay == by_flag and by_flag["model"]["init_args"]["backbone_options"]["pooled_width"] == 256


def test_no_overlay_names_a_recipes_part():
    for name, method in METHODS.items():
        overlay = read_config(f"method/{name}.yaml")
        parts = asdict(Extras()).keys() - inspect.signature(method).parameters.keys()
        assert overlay["recipe_extras"] is False and not overlay["model"]["init_args"].keys() & parts


def test_a_suite_keeps_windows_paths():
    suite = {"scenarios": {"a": r'--data.source C:\data\cad --data.target "D:\my scans\#2"'}, "methods": ["mcc"]}
    assert jobs_of(suite, [])[0].arguments[1:4:2] == [r"C:\data\cad", r"D:\my scans\#2"]
