"""Scenes, posed scans, and the rarer forms of PCD and PLY."""

import json
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from uda_lightning.data import Domain, PointCloudDataModule, read_points
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.errors import DataError

POINTS = np.random.default_rng(0).integers(-4000, 4000, (60, 3)) / 8
TURN, SHIFT = Rotation.from_euler("zx", (30, 50), degrees=True), np.array([500_000, 4_000_000, 7])


def two_boxes():
    """One mesh, placed twice. The second is turned about z and doubled, under a parent that is moved."""
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box((1, 2, 4)), geom_name="box")
    scene.graph.update("parent", matrix=trimesh.transformations.translation_matrix((10, 0, 0)))
    turned = np.array([[0, -2, 0, 0], [2, 0, 0, 0], [0, 0, 2, 0], [0, 0, 0, 1.0]])
    scene.graph.update("child", "parent", matrix=turned, geometry="box")
    return scene


def write_gltf():
    for name, content in trimesh.exchange.gltf.export_gltf(two_boxes(), merge_buffers=True).items():
        Path(name).write_bytes(content)


@pytest.mark.parametrize("name", ["model.glb", "model.gltf"])
def test_a_scene_is_one_mesh_with_its_nodes_transforms(name):
    two_boxes().export(name) if name.endswith(".glb") else write_gltf()
    points = read_points(name)
    np.testing.assert_allclose([points.min(0), points.max(0)], [[-0.5, -1, -4], [12, 1, 4]], atol=1e-9)
    assert (points[:, 0] > 5).mean() == pytest.approx(0.8, abs=0.01)


def test_a_scenes_buffer_is_no_cloud_but_is_watched_by_the_cache():
    def extents():
        return PointCloudDataModule(".", ".", 16).summary(Domain.TARGET).extents.tolist()

    write_gltf()
    assert extents() == [[12.5, 2, 8]]
    (buffer,) = Path().glob("*.bin")
    buffer.write_bytes(buffer.read_bytes().replace(struct.pack("<f", 2), struct.pack("<f", 3)))
    assert extents() == [[12.5, 2, 10]]
    buffer.unlink()
    with pytest.raises(DataError, match=f"{buffer.name}, which does not exist"):
        extents()


def test_a_glb_of_points_and_a_cut_off_one():
    trimesh.PointCloud(POINTS).export("a.glb")
    np.testing.assert_array_equal(read_points("a.glb"), POINTS)
    whole = Path("a.glb").read_bytes()
    for length in range(1, len(whole), 37):
        Path("a.glb").write_bytes(whole[:length])
        with pytest.raises(DataError, match=r"a\.glb"):
            read_points("a.glb")


def test_a_compressed_scene_is_refused_for_what_it_is():
    write_gltf()
    description = json.loads(Path("model.gltf").read_text()) | {"extensionsRequired": ["KHR_draco_mesh_compression"]}
    Path("model.gltf").write_text(json.dumps(description))
    with pytest.raises(DataError, match="it uses KHR_draco_mesh_compression, which is not read"):
        read_points("model.gltf")


def test_ptx_scans_are_moved_by_their_poses_without_their_missing_returns():
    def scan(points, axes, origin):
        rows = [[8], [4], origin, *axes, *np.c_[axes, np.zeros(3)], [*origin, 1]]
        rows += [[*point, 0.5] for point in (*points, (0, 0, 0), (0, 0, 0))]
        return "".join(" ".join(map(str, row)) + "\n" for row in rows)

    text = scan(POINTS[:30], np.eye(3), np.zeros(3)) + scan(POINTS[30:], TURN.apply(np.eye(3)), SHIFT)
    Path("a.ptx").write_text(text)
    expected = np.vstack([POINTS[:30], TURN.apply(POINTS[30:]) + SHIFT])
    np.testing.assert_allclose(read_points("a.ptx"), expected, rtol=0, atol=1e-6)
    assert len(read_cloud(Path("a.ptx")).points) == 64
    for lines in (5, 20, 45, 83):
        Path("a.ptx").write_text("\n".join(text.splitlines()[:lines]))
        with pytest.raises(DataError, match=r"cut off|whole PTX header"):
            read_points("a.ptx")


def test_e57_scans_are_moved_by_their_poses_without_their_invalid_records():
    pye57 = pytest.importorskip("pye57")
    fields = {f"cartesian{axis}": np.ascontiguousarray(POINTS[:, place]) for place, axis in enumerate("XYZ")}
    with pye57.E57("a.e57", "w") as file:
        file.write_scan_raw(fields | {"cartesianInvalidState": np.repeat([0, 2], 30).astype("b")})
        file.write_scan_raw(fields, rotation=np.roll(TURN.as_quat(), 1), translation=SHIFT.astype(float))
    expected = np.vstack([POINTS[:30], TURN.apply(POINTS) + SHIFT])
    np.testing.assert_allclose(read_points("a.e57"), expected, rtol=0, atol=1e-6)
    Path("a.e57").write_bytes(Path("a.e57").read_bytes()[:2000])
    with pytest.raises(DataError, match=r"a\.e57"):
        read_points("a.e57")
    assert Path("a.e57").exists()  # pye57 has a path on which it deletes a file that it could not open


def test_e57_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57", None)
    Path("a.e57").write_bytes(b"ASTM-E57")
    with pytest.raises(DataError, match=r"need the e57 extra"):
        read_points("a.e57")


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_pcd_fields_may_have_any_name_and_count(encoding):
    random = np.random.default_rng(0)
    for _ in range(20):
        others = [(name, random.integers(4)) for name in ("_", "_", "Roughness_(0.1)", "höhe[m]", "x/2")]
        fields = [(axis, 1) for axis in "xyz"] + others
        fields = [fields[place] for place in random.permutation(8)]
        table = np.hstack([POINTS[:, ["xyz".index(name)]] if name in "xyz" else np.ones((60, n)) for name, n in fields])
        names, counts = (" ".join(map(str, values)) for values in zip(*fields, strict=True))
        header = f"VERSION 0.7\nFIELDS {names}\nSIZE{' 4' * 8}\nTYPE{' F' * 8}\nCOUNT {counts}\n"
        with Path("a.pcd").open("wb") as file:
            file.write(f"{header}WIDTH 60\nHEIGHT 1\nPOINTS 60\nDATA {encoding}\n".encode())
            np.savetxt(file, table) if encoding == "ascii" else file.write(table.astype("<f4").tobytes())
        np.testing.assert_array_equal(read_points("a.pcd"), POINTS)


def ply_header(encoding, count, rest):
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    return f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{axes}{rest}end_header\n".encode()


def test_ply_padding_may_repeat_its_name():
    rows = b"".join(struct.pack("<3fI2BIB", *point, 2, 0, 0, 1, 0) for point in POINTS)
    Path("a.ply").write_bytes(ply_header("binary_little_endian", 60, "property list uint uchar _\n" * 2) + rows)
    np.testing.assert_array_equal(read_points("a.ply"), POINTS)


@pytest.mark.parametrize("strips", [["9 0 1 2 3 -1 4 5 6 7"], ["4 0 1 2 3", "5 4 5 6 7 -1"]])
def test_ply_triangle_strips_are_a_surface(strips):
    squares = [f"{x} {y} {z}" for z in (0, 5) for x in (0, 1) for y in (0, 1)]
    header = ply_header("ascii", 8, f"element tristrips {len(strips)}\nproperty list int int vertex_indices\n")
    Path("a.ply").write_bytes(header + "\n".join(squares + strips).encode())
    points = read_points("a.ply")
    assert set(points[:, 2].round(9)) == {0, 5}
    np.testing.assert_allclose(points.mean(0), [0.5, 0.5, 2.5], rtol=0.02)
