import csv
import struct
from pathlib import Path

import h5py
import laspy
import numpy as np
import pytest
import trimesh
from pypcd4 import Encoding, PointCloud

from tests.support import REAL_DATA, needs_real_data, python
from uda_lightning.data import read_points
from uda_lightning.data.points.cloud import AUTO, Cloud
from uda_lightning.data.points.polygons import triangles_of
from uda_lightning.data.points.preparation import PointPreparation
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.errors import DataError

POINTS = np.random.default_rng(0).integers(-4000, 4000, (300, 3)) / 8  # exact in every format
LABELS = np.arange(300) % 5 + 1
BOX = trimesh.creation.box((1, 2, 8))


def ply_header(encoding, count=300):
    fields = "".join(f"property double {axis}\n" for axis in "xyz") + "property int label\n"
    start = f"ply\nformat {encoding} 1.0\ncomment an element of TextureFile\n"
    return f"{start}element vertex {count}\n{fields}end_header\n".encode()


def write_ply(path, order):
    rows = np.rec.fromarrays([*POINTS.T, LABELS], formats=[f"{order}f8"] * 3 + [f"{order}i4"])
    path.write_bytes(ply_header(f"binary_{'little' if order == '<' else 'big'}_endian") + rows.tobytes())


def write_pcd(path, encoding):
    PointCloud.from_points([*POINTS.T, LABELS], ("x", "y", "z", "label"), (np.float32,) * 3 + (np.uint32,)).save(
        path, encoding
    )


def write_las(path):
    file = laspy.create(point_format=0)
    file.header.scales = [0.001] * 3
    file.x, file.y, file.z, file.classification = *POINTS.T, LABELS
    file.write(path)


def write_h5(path):
    with h5py.File(path, "w") as file:
        file["data"], file["pid"] = POINTS[None], LABELS[None]


TABLE = np.column_stack([POINTS, LABELS])
TEXT = "".join(f"{x} {y} {z} {label:.0f}\n" for x, y, z, label in TABLE).encode()
WRITERS = {
    "ascii.ply": lambda path: path.write_bytes(ply_header("ascii") + TEXT),
    "little.ply": lambda path: write_ply(path, "<"),
    "big.PLY": lambda path: write_ply(path, ">"),
    "ascii.pcd": lambda path: write_pcd(path, Encoding.ASCII),
    "binary.pcd": lambda path: write_pcd(path, Encoding.BINARY),
    "compressed.pcd": lambda path: write_pcd(path, Encoding.BINARY_COMPRESSED),
    "a.las": write_las,
    "a.laz": write_las,
    "a.npy": lambda path: np.save(path, TABLE),
    "fields.npy": lambda path: np.save(path, np.rec.fromarrays([LABELS, *POINTS.T], names="label,x,y,z")),
    "a.npz": lambda path: np.savez_compressed(path, points=POINTS, labels=LABELS),
    "a.h5": write_h5,
    "a.pts": lambda path: path.write_bytes(b"300\n" + TEXT),
    "a.bin": lambda path: TABLE.astype("<f4").tofile(path),
}
MESHES = {
    "a.ply": lambda: BOX.export(file_type="ply"),
    "ascii.ply": lambda: BOX.export(file_type="ply", encoding="ascii"),
    "a.off": lambda: BOX.export(file_type="off").encode(),
    "glued.off": lambda: BOX.export(file_type="off").replace("OFF\n", "OFF").encode(),
    "a.STL": lambda: BOX.export(file_type="stl"),
    "ascii.stl": lambda: BOX.export(file_type="stl_ascii").encode(),
    "a.obj": lambda: b"mtllib absent.mtl\n" + BOX.export(file_type="obj").encode(),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_its_points_and_labels(name):
    WRITERS[name](Path(name))
    points = read_points(name)
    assert points.dtype == np.float64
    np.testing.assert_allclose(points, POINTS, atol=1e-9)
    if name != "a.bin":
        np.testing.assert_array_equal(read_cloud(Path(name), label_column=AUTO).labels, LABELS)


@pytest.mark.parametrize("name", MESHES)
def test_a_mesh_is_sampled_by_area_the_same_every_time(name):
    Path(name).write_bytes(MESHES[name]())
    points = read_points(name)
    on_faces = np.isclose(np.abs(points), [0.5, 1, 4]).mean(0)
    np.testing.assert_allclose(on_faces, np.array([16, 8, 2]) / 26, atol=0.01)
    np.testing.assert_array_equal(points, read_points(name))


@pytest.mark.parametrize(
    "name", [name for name in WRITERS if name != "a.bin"] + [f"mesh_{name}" for name in MESHES if name != "a.obj"]
)
def test_a_cut_off_file_is_an_error_and_never_partial_data(name):
    path = Path(name)
    path.write_bytes(MESHES[name[5:]]()) if name.startswith("mesh_") else WRITERS[name](path)
    whole = path.read_bytes()
    for length in [0, 3, *np.random.default_rng(0).integers(1, len(whole) - 24, 12)]:
        path.write_bytes(whole[:length])
        with pytest.raises(DataError, match=name):
            read_points(path)


def write_polygons(path, vertices, polygons, encoding):
    if path.suffix != ".ply":
        start, marks = (f"OFF\n{len(vertices)} {len(polygons)} 0\n", "") if path.suffix == ".off" else ("", "v ")
        lines = [marks + " ".join(map(str, vertex)) for vertex in vertices]
        faces = [["f", *(corners + 1)] if marks else [len(corners), *corners] for corners in polygons]
        return path.write_text(start + "\n".join(lines + [" ".join(map(str, face)) for face in faces]) + "\n")
    header = f"ply\nformat {encoding} 1.0\nelement vertex {len(vertices)}\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz") + f"element face {len(polygons)}\n"
    header += "property uchar flags\nproperty list uchar uint vertex_indices\nproperty list int float texcoord\n"
    header += "element edge 0\nproperty int vertex1\nelement camera 1\nproperty double focal\nend_header\n"
    rows = [("3f", vertex) for vertex in vertices]
    rows += [(f"BB{len(corners)}Ii2f", (7, len(corners), *corners, 2, 0.5, 0.25)) for corners in polygons]
    rows.append(("d", (35.0,)))
    if encoding == "ascii":
        return path.write_text(header + "".join(" ".join(map(str, values)) + "\n" for _, values in rows))
    order = "<" if "little" in encoding else ">"
    return path.write_bytes(header.encode() + b"".join(struct.pack(order + kinds, *values) for kinds, values in rows))


@pytest.mark.parametrize("sizes", [(3, 3, 3), (4, 4), (5, 5), (3, 4, 7), (4, 3, 5), (6, 3, 3)], ids=str)
@pytest.mark.parametrize(
    ("name", "encoding"),
    [("a.off", None), ("a.obj", None)]
    + [("a.ply", encoding) for encoding in ("ascii", "binary_little_endian", "binary_big_endian")],
)
def test_faces_may_have_any_mix_of_corners(name, encoding, sizes):
    # Regular polygons in the unit circle, each at a height of its own.
    angles = [2 * np.pi * np.arange(size) / size for size in sizes]
    vertices = np.vstack([np.c_[np.cos(turn), np.sin(turn), 0 * turn + z] for z, turn in enumerate(angles)])
    polygons = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    write_polygons(Path(name), vertices, polygons, encoding)
    mesh = read_cloud(Path(name))
    first, second, third = mesh.points[mesh.faces].transpose(1, 0, 2)
    areas = np.bincount(first[:, 2].astype(int), np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2)
    np.testing.assert_allclose(areas, [size / 2 * np.sin(2 * np.pi / size) for size in sizes], rtol=1e-6)
    whole = Path(name).read_bytes()
    for length in range(len(whole) - 5) if name == "a.ply" else ():
        Path(name).write_bytes(whole[:length])
        with pytest.raises(DataError, match=name):
            read_cloud(Path(name))


def signed_areas(corners):
    first, second, third = corners.transpose(1, 0, 2)
    return np.cross(second - first, third - first)[:, 2] / 2


CHANNEL = [(0, 0), (15, 0), (30, 0), (30, 30), (25, 30), (25, 5), (5, 5), (5, 30), (0, 30)]
WASHER = [(0, 0), (9, 0), (9, 9), (0, 9), (0, 0), (3, 3), (3, 6), (6, 6), (6, 3), (3, 3)]  # bridged to its hole


@pytest.mark.parametrize(("name", "encoding"), [("a.off", None), ("a.obj", None), ("a.ply", "binary_little_endian")])
def test_the_hollow_of_a_concave_face_stays_empty(name, encoding):
    write_polygons(Path(name), np.c_[CHANNEL, np.zeros(9)], [np.arange(9)], encoding)
    x, y, _ = read_points(name).T
    assert not ((x > 5) & (x < 25) & (y > 5)).any() and (y < 5).mean() == pytest.approx(150 / 400, abs=0.01)


@pytest.mark.parametrize("seed", range(30))
def test_triangles_cover_a_polygon_exactly(seed):
    random = np.random.default_rng(seed)
    size = random.integers(4, 40)
    angles = (np.arange(size) + random.uniform(0, 0.9, size)) * 2 * np.pi / size
    star = random.uniform(0.1, 1, (size, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    outline = np.array([star, CHANNEL, WASHER][seed % 3], float)
    flat, order = np.c_[outline, np.zeros(len(outline))], np.roll(np.arange(len(outline)), random.integers(10))
    placed = flat @ np.linalg.qr(random.normal(size=(3, 3)))[0] + random.normal(size=3)
    area = np.cross(flat, np.roll(flat, -1, axis=0))[:, 2].sum() / 2
    # Signed areas always add up to the polygon's, so unsigned ones do only if no triangle reaches outside it.
    assert np.abs(signed_areas(flat[triangles_of([order], placed)])).sum() == pytest.approx(area)


def test_an_objs_relative_indices_count_from_their_own_line():
    Path("a.obj").write_text("".join(f"v 0 0 {z}\nv 1 0 {z}\nv 0 1 {z}\nf -3/1 -2/1 -1/1\n" for z in (0, 5)))
    assert read_points("a.obj")[:, 2].mean() == pytest.approx(2.5, abs=0.1)


def test_kitti_and_obj_have_no_count_but_show_a_broken_last_row():
    Path("a.bin").write_bytes(bytes(50))
    Path("a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 1 2")
    for name in ("a.bin", "a.obj"):
        with pytest.raises(DataError, match=name):
            read_points(name)


def test_hostile_files_fail_by_name_under_a_memory_cap():
    from PIL import Image

    for count in (10**9, 9 * 10**7):
        Path(f"{count}.ply").write_bytes(ply_header("binary_little_endian", count) + bytes(280))
        Path(f"{count}_text.ply").write_bytes(ply_header("ascii", count) + TEXT)
        Path(f"{count}.off").write_text(f"OFF\n{count} 0 0\n0 0 0\n")
        Path(f"{count}.stl").write_bytes(bytes(80) + struct.pack("<I", count) + bytes(100))
        Path(f"{count}.pts").write_bytes(f"{count}\n".encode() + TEXT)
        for encoding in (Encoding.BINARY, Encoding.BINARY_COMPRESSED):
            write_pcd(path := Path(f"{count}_{encoding.value}.pcd"), encoding)
            path.write_bytes(path.read_bytes().replace(b"POINTS 300", f"POINTS {count}".encode()))
        for suffix in ("las", "laz"):
            write_las(path := Path(f"{count}.{suffix}"))
            path.write_bytes(path.read_bytes()[:107] + struct.pack("<I", count) + path.read_bytes()[111:])
        with Path(f"{count}.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (count, 3)})
        with h5py.File(f"{count}.h5", "w") as file:
            file.create_dataset("data", (count, 3), "f8", chunks=(1024, 3))
    np.save("pickled.npy", np.array([{"points": 1}], object))
    np.savez("pickled.npz", points=np.array([{"points": 1}], object))
    Image.new("1", (13_000, 13_000)).save("bomb.png")
    Image.new("1", (20_000, 20_000)).save("larger_bomb.png")
    script = """
import os, re, resource
import h5py, laspy, pypcd4, trimesh
from uda_lightning.data import read_image, read_points
from uda_lightning.errors import DataError
if os.path.exists("/proc/self/status"):
    used = int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
    resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
for name in os.listdir():
    try:
        (read_image if name.endswith(".png") else read_points)(name)
    except DataError as error:
        print(error)
"""
    messages = python("-c", script).stdout
    assert all(f"Cannot read {path.name}:" in messages for path in Path().iterdir()), messages
    assert "MemoryError" not in messages and messages.count("pickled Python objects") == 2


def test_invalid_returns_are_dropped():
    np.save("some.npy", np.vstack([[np.nan] * 3, POINTS, [1, np.inf, 2]]))
    np.testing.assert_array_equal(read_points("some.npy"), POINTS)
    np.save("all.npy", np.full((9, 3), np.nan))
    with pytest.raises(DataError, match=r"all\.npy: all of its points are NaN"):
        read_points("all.npy")


def test_map_coordinates_are_centred_before_they_are_rounded():
    prepare = PointPreparation(64)
    near, far = prepare(Cloud(POINTS / 1000)), prepare(Cloud(POINTS / 1000 + [500_000, 5_000_000, 300]))
    np.testing.assert_allclose(far.points, near.points, atol=1e-6)
    assert np.linalg.norm(near.points, axis=1).max() == pytest.approx(1)
    with pytest.raises(DataError, match="too far from the origin"):
        PointPreparation(64, normalize="none")(Cloud(POINTS + 5e6))


@pytest.mark.parametrize("axis", ["x", "y", "z", "-x", "-y", "-z"])
def test_the_up_axis_is_turned_to_z_without_mirroring(axis):
    prepared = PointPreparation(300, "none", axis)(Cloud(POINTS))
    np.testing.assert_array_equal(
        prepared.points[:, 2], prepared.originals[:, "xyz".index(axis[-1])] * (-1 if "-" in axis else 1)
    )
    assert np.linalg.det(np.linalg.lstsq(prepared.originals, prepared.points)[0]) == pytest.approx(1)


@needs_real_data
def test_files_from_real_tools_agree_with_their_known_counts_and_extents():
    for row in csv.DictReader((REAL_DATA / "formats" / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        path, extents = REAL_DATA / "formats" / row["file"], [float(row[f"extent_{axis}"]) for axis in "xyz"]
        points, cloud = read_points(path), read_cloud(path)
        assert (cloud.faces is not None) == (row["kind"] == "mesh"), path
        assert row["kind"] == "mesh" or len(points) == int(row["points"]), path
        np.testing.assert_allclose(np.ptp(cloud.points, axis=0), extents, rtol=1e-4, err_msg=str(path))
        assert (points >= cloud.points.min(0) - 1e-9).all() and (points <= cloud.points.max(0) + 1e-9).all()
