"""glTF and GLB scenes, as one mesh."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from uda_lightning.data.points.cloud import Cloud, LabelColumn, check_count
from uda_lightning.data.points.meshes import joined
from uda_lightning.errors import DataError

_TRIANGLE_FAN = 6


def _description(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".gltf":
        return json.loads(path.read_bytes())
    with path.open("rb") as file:
        header = file.read(20)  # it ends with the length and the type of the first chunk, which is the JSON
        if header[:8] != b"glTF\2\0\0\0":
            raise DataError("it has no glTF 2 header")
        return json.loads(file.read(min(int.from_bytes(header[12:16], "little"), path.stat().st_size)))


def buffer_files(path: Path) -> list[Path]:
    """The other files in which a scene keeps its numbers."""
    addresses = [buffer.get("uri", "data:") for buffer in _description(path).get("buffers", ())]
    return [path.parent / unquote(address) for address in addresses if not address.startswith("data:")]


def _refuse_what_trimesh_misreads(description: dict[str, Any]) -> None:
    """It gives zeros or unscaled integers for these, or leaves them out."""
    advice = "which is not read; export it as plain triangles, without compression"
    if description.get("asset", {}).get("version", "2").startswith("1"):
        raise DataError("it is glTF 1, and only glTF 2 is read")
    for extension in description.get("extensionsRequired", ()):
        if extension.endswith("_compression"):
            raise DataError(f"it uses {extension}, {advice}")
    for part in (part for mesh in description.get("meshes", ()) for part in mesh["primitives"]):
        positions = description["accessors"][part["attributes"]["POSITION"]]
        check_count(positions["count"])
        if part.get("mode") == _TRIANGLE_FAN or "sparse" in positions or positions.get("normalized"):
            raise DataError(f"it has a mesh of triangle fans, or of sparse or quantised positions, {advice}")


def read_gltf(path: Path, wanted: LabelColumn) -> Cloud:
    import trimesh

    _refuse_what_trimesh_misreads(_description(path))
    if missing := [file for file in buffer_files(path) if not file.exists()]:
        raise DataError(f"it keeps its numbers in {missing[0]}, which does not exist")
    scene: Any = trimesh.load(path, force="scene", process=False, skip_materials=True)
    nodes = [scene.graph[node] for node in scene.graph.nodes_geometry]
    placed = [(pose, scene.geometry[name]) for pose, name in nodes]
    check_count(sum(len(part.vertices) for _, part in placed))
    return joined(
        {"vertices": part.vertices @ pose[:3, :3].T + pose[:3, 3], "faces": getattr(part, "faces", [])}
        for pose, part in placed
    )
