"""OFF, OBJ and STL, and points on a mesh's surface."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from uda_lightning.data.points.cloud import Cloud, LabelColumn, check_count
from uda_lightning.data.points.polygons import triangles_of
from uda_lightning.errors import DataError


def _off_corners(row: str) -> list[int]:
    count, *corners = row.split()
    if len(corners) < int(count):
        raise DataError(f"its face '{row.strip()}' is cut off")
    return [int(corner) for corner in corners[: int(count)]]


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")  # names and comments are not used


def read_off(path: Path, wanted: LabelColumn) -> Cloud:
    text = re.sub(r"#.*", "", _text_of(path))
    # ModelNet glues the counts to the keyword: OFF490 518 0.
    header = re.match(r"\s*[A-Z]*?OFF\s*(\d+)\s+(\d+).*", text)
    if header is None:
        raise DataError("it has no OFF header")
    num_vertices, num_faces = int(header[1]), int(header[2])
    check_count(max(num_vertices, num_faces))
    rows = [row for row in text[header.end() :].splitlines() if row.strip()]
    check_count(num_vertices + num_faces, min(len(rows), num_vertices + num_faces))
    # Either kind of row may end in a colour. trimesh fails on a mix of triangles and larger polygons.
    points = np.loadtxt(rows[:num_vertices], usecols=range(3), ndmin=2) if num_vertices else np.empty((0, 3))
    polygons = [_off_corners(row) for row in rows[num_vertices : num_vertices + num_faces]]
    return Cloud(points, faces=triangles_of(polygons, points))


def joined(parts: Iterable[dict]) -> Cloud:
    """One mesh from parts that each have `vertices`, and perhaps `faces`."""
    points, faces, offset = [np.empty((0, 3))], [], 0
    for part in parts:
        vertices = np.asarray(part["vertices"], np.float64)
        triangles = triangles_of(part.get("faces", []), vertices)
        if triangles is not None:
            faces.append(triangles + offset)
        points.append(vertices)
        offset += len(vertices)
    return Cloud(np.concatenate(points), faces=np.concatenate(faces) if faces else None)


def read_obj(path: Path, wanted: LabelColumn) -> Cloud:
    # Geometry alone, and not through trimesh, which reorders vertices and cuts every face as a fan.
    rows = re.findall(r"^[ \t]*([vf](?:[ \t][^#\n]*)?)(?:#.*)?$", _text_of(path).replace("\\\n", " "), re.MULTILINE)
    short = next((row for row in rows if len(row.split()) < 4), None)
    if short is not None or not rows:
        raise DataError(f"the line '{short}' is cut off" if rows else "it has no vertices")
    vertices: list[list[str]] = []
    polygons = []
    for kind, *values in map(str.split, rows):
        if kind == "v":
            vertices.append(values[:3])
        else:  # a positive index counts from 1, and a negative one back from this line
            corners = (int(value.partition("/")[0]) for value in values)
            polygons.append([corner + len(vertices) if corner < 0 else corner - 1 for corner in corners])
    points = np.array(vertices, np.float64).reshape(-1, 3)
    return Cloud(points, faces=triangles_of(polygons, points))


def _stl_solids(loaded: dict) -> Cloud:
    return joined(loaded["geometry"].values() if "geometry" in loaded else [loaded])


def read_stl(path: Path, wanted: LabelColumn) -> Cloud:
    from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

    content = path.read_bytes()
    num_faces = int.from_bytes(content[80:84], "little")
    if len(content) == 84 + 50 * num_faces:
        return _stl_solids(load_stl_binary(io.BytesIO(content)))
    if b"\0" in content[:1024]:
        check_count(num_faces, max(0, len(content) - 84) // 50)
        return _stl_solids(load_stl_binary(io.BytesIO(content[: 84 + 50 * num_faces])))
    text = _text_of(path)
    if not re.search(r"endsolid[^\n]*\s*\Z", text[-4096:], re.IGNORECASE):
        raise DataError("it does not end with 'endsolid', so it is cut off or not an STL file")
    return _stl_solids(load_stl_ascii(io.StringIO(text)))


def sample_surface(mesh: Cloud, count: int) -> Cloud:
    """Points spread by area, the same every time. Each takes the label of its face's nearest corner."""
    assert mesh.faces is not None
    faces = mesh.faces[mesh.is_finite()[mesh.faces].all(1)]
    corners = mesh.points[faces]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    if not areas.sum() > 0:
        raise DataError("its faces have no area")
    random = np.random.default_rng(0)
    chosen = random.choice(len(faces), count, p=areas / areas.sum())
    weights = random.dirichlet((1, 1, 1), count)
    labels = None if mesh.labels is None else mesh.labels[faces[chosen, weights.argmax(1)]]
    return Cloud(np.einsum("nc,ncd->nd", weights, corners[chosen]), labels)
