"""PLY, OFF, OBJ and STL through trimesh, which would return part of a cut-off text file without complaint."""

import io
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.cloud import Cloud, LabelColumn, check_count, from_fields
from uda_lightning.errors import DataError


def _triangles(polygons: NDArray | list, num_vertices: int) -> NDArray[np.int64] | None:
    from trimesh.geometry import triangulate_quads

    if len(polygons) == 0:
        return None
    faces = np.asarray(triangulate_quads(polygons), np.int64).reshape(-1, 3)
    if len(faces) and (faces.min() < 0 or faces.max() >= num_vertices):
        raise DataError("a face names a vertex that the file does not have")
    return faces


def _check_last_face(line: str) -> None:
    numbers = line.split()
    if len(numbers) <= int(numbers[0]):
        raise DataError("its last face is cut off")


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")  # names and comments are not used


def read_ply(path: Path, wanted: LabelColumn) -> Cloud:
    from trimesh.exchange.ply import load_ply

    content = path.read_bytes()
    end = re.search(rb"^end_header[ \t]*\r?\n", content[: 1 << 16], re.MULTILINE)
    if end is None:
        raise DataError("it has no complete PLY header")
    lines = content[: end.end()].decode("utf-8-sig", errors="replace").splitlines()
    # trimesh would look for textures that comments name, and takes any comment with "element" in it for one.
    header = "".join(f"{line.strip()}\n" for line in lines if line.strip() and not line.startswith(("comment", "obj_")))
    counts = {name: int(count) for name, count in re.findall(r"^element (\w+) +(\d+)", header, re.MULTILINE)}
    check_count(max(counts.values(), default=0))
    if not counts.get("vertex"):
        raise DataError("it has no points")
    body = content[end.end() :]
    if "format ascii" in header:
        rows = [row for row in body.decode(errors="replace").splitlines() if row and not row.isspace()]
        check_count(sum(counts.values()), len(rows))
        properties = re.findall(r"^property \w+ (\S+)$", header.split("element ")[1], re.MULTILINE)
        if not counts.get("face") and next(iter(counts)) == "vertex":  # NumPy is ten times quicker on a large scan
            dtype = [(name, np.float64) for name in properties]
            return from_fields(np.loadtxt(rows[: counts["vertex"]], dtype, ndmin=1), wanted)
        if [name for name in counts if counts[name]][-1] == "face":
            _check_last_face(rows[-1])
        body = "\n".join(rows).encode()
    try:
        loaded = load_ply(io.BytesIO(header.encode() + body), fix_texture=False, skip_materials=True)
    except ValueError as error:
        if counts.get("face") and "format binary" in header:
            raise DataError("it is cut off, or mixes triangles with other faces; export it triangulated") from error
        raise
    cloud = from_fields(loaded["metadata"]["_ply_raw"]["vertex"]["data"], wanted)
    check_count(counts["vertex"], len(cloud.points))
    faces = loaded.get("faces")
    if counts.get("face") and (faces is None or len(faces) < counts["face"]):
        raise DataError("its faces are cut off")
    return Cloud(cloud.points, cloud.labels, None if faces is None else _triangles(faces, len(cloud.points)))


def read_off(path: Path, wanted: LabelColumn) -> Cloud:
    from trimesh.exchange.off import load_off

    text = re.sub(r"#.*", "", _text_of(path))
    # ModelNet glues the counts to the keyword: OFF490 518 0.
    header = re.match(r"\s*[A-Z]*?OFF\s*(\d+)\s+(\d+).*", text)
    if header is None:
        raise DataError("it has no OFF header")
    num_vertices, num_faces = int(header[1]), int(header[2])
    check_count(max(num_vertices, num_faces))
    rows = [row for row in text[header.end() :].splitlines() if row.strip()]
    check_count(num_vertices + num_faces, min(len(rows), num_vertices + num_faces))
    if num_faces:
        _check_last_face(rows[num_vertices + num_faces - 1])
    loaded = load_off(io.StringIO("\n".join(["OFF", f"{num_vertices} {num_faces} 0", *rows])))
    return Cloud(loaded["vertices"], faces=_triangles(loaded["faces"], num_vertices))


def _joined(loaded: dict) -> Cloud:
    points, faces, offset = [np.empty((0, 3))], [], 0
    for part in loaded["geometry"].values() if "geometry" in loaded else [loaded]:
        vertices = np.asarray(part["vertices"], np.float64)
        triangles = _triangles(part.get("faces", []), len(vertices))
        if triangles is not None:
            faces.append(triangles + offset)
        points.append(vertices)
        offset += len(vertices)
    return Cloud(np.concatenate(points), faces=np.concatenate(faces) if faces else None)


def read_obj(path: Path, wanted: LabelColumn) -> Cloud:
    from trimesh.exchange.obj import load_obj

    # Geometry alone: with materials or texture coordinates, trimesh splits and reorders the vertices.
    rows = re.findall(r"^[ \t]*([vf](?:[ \t][^#\n]*)?)(?:#.*)?$", _text_of(path).replace("\\\n", " "), re.MULTILINE)
    short = next((row for row in rows if len(row.split()) < 4), None)
    if short is not None or not rows:
        raise DataError(f"the line '{short}' is cut off" if rows else "it has no vertices")
    lines, num_vertices = [], 0
    for kind, *values in map(str.split, rows):
        num_vertices += kind == "v"
        if kind == "f":  # a negative index counts back from here, where trimesh would count from the file's end
            corners = [int(value.partition("/")[0]) for value in values]
            values = [str(corner + (num_vertices + 1) * (corner < 0)) for corner in corners]
        lines.append(" ".join([kind, *values]))
    return _joined(load_obj(io.StringIO("\n".join(lines)), skip_materials=True, maintain_order=True))


def read_stl(path: Path, wanted: LabelColumn) -> Cloud:
    from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

    content = path.read_bytes()
    num_faces = int.from_bytes(content[80:84], "little")
    if len(content) == 84 + 50 * num_faces:
        return _joined(load_stl_binary(io.BytesIO(content)))
    if b"\0" in content[:1024]:
        check_count(num_faces, max(0, len(content) - 84) // 50)
        return _joined(load_stl_binary(io.BytesIO(content[: 84 + 50 * num_faces])))
    text = _text_of(path)
    if not re.search(r"endsolid[^\n]*\s*\Z", text[-4096:], re.IGNORECASE):
        raise DataError("it does not end with 'endsolid', so it is cut off or not an STL file")
    return _joined(load_stl_ascii(io.StringIO(text)))


def sample_surface(mesh: Cloud, count: int) -> Cloud:
    """Points spread by area, the same every time. Each takes the label of its face's nearest corner."""
    assert mesh.faces is not None
    faces = mesh.faces[mesh.is_valid()[mesh.faces].all(1)]
    corners = mesh.points[faces]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    if not areas.sum() > 0:
        raise DataError("its faces have no area")
    random = np.random.default_rng(0)
    chosen = random.choice(len(faces), count, p=areas / areas.sum())
    weights = random.dirichlet((1, 1, 1), count)
    labels = None if mesh.labels is None else mesh.labels[faces[chosen, weights.argmax(1)]]
    return Cloud(np.einsum("nc,ncd->nd", weights, corners[chosen]), labels)
