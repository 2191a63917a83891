"""Cuts a mesh's faces into triangles. A plain fan would fill the hollow of a concave one, such as a channel's end."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from uda_lightning.errors import DataError


def _clip_ears(corners: NDArray, normal: NDArray) -> list[list[int]]:
    """Triangles of places in one polygon `(n, 3)`, which runs anticlockwise about its normal."""
    axis = int(np.abs(normal).argmax())
    flat = (corners - corners[0])[:, [(axis + 1) % 3, (axis + 2) % 3]] * (1, np.sign(normal[axis]))
    left, triangles, place, misses = list(range(len(flat))), [], 0, 0
    while len(left) > 3:
        ear = [left[(place + step) % len(left)] for step in (-1, 0, 1)]
        starts = flat[ear]
        edges, offsets = np.roll(starts, -1, axis=0) - starts, flat[left][:, None] - starts
        sides = edges[:, 0] * offsets[..., 1] - edges[:, 1] * offsets[..., 0]
        # A bridge to a hole visits a corner twice, and that does not count as lying inside.
        holds_another = ((sides >= 0).all(1) & offsets.any(2).all(1)).any()
        is_convex = edges[0, 0] * edges[1, 1] > edges[0, 1] * edges[1, 0]
        if (is_convex and not holds_another) or misses > len(left):  # a face that crosses itself may have no ear
            triangles.append(ear)
            left.remove(ear[1])
            misses = 0
        else:
            place, misses = place + 1, misses + 1
    return [*triangles, left]


def _triangulate_alike(polygons: NDArray[np.int64], points: NDArray) -> NDArray[np.int64]:
    if polygons.min() < 0 or polygons.max() >= len(points):
        raise DataError("a face names a vertex that the file does not have")
    if polygons.shape[1] == 3:
        return polygons
    faces = polygons[:, [(0, corner, corner + 1) for corner in range(1, polygons.shape[1] - 1)]]
    spokes = points[polygons[:, 1:]] - points[polygons[:, :1]]
    blades = np.cross(spokes[:, :-1], spokes[:, 1:])
    normals = blades.sum(1)
    # The fan is right unless one of its blades faces backwards.
    for row in np.flatnonzero((np.einsum("pbd,pd->pb", blades, normals) < 0).any(1)):
        faces[row] = polygons[row][np.array(_clip_ears(points[polygons[row]], normals[row]))]
    return faces.reshape(-1, 3)


def triangles_of(polygons: NDArray | Sequence[Sequence[float]], points: NDArray) -> NDArray[np.int64] | None:
    """`polygons` lists each face's vertex numbers. None if there are no faces."""
    if len(polygons) == 0:
        return None
    if isinstance(polygons, np.ndarray):  # all of one size already
        groups = [np.asarray(polygons, np.int64)]
    else:
        by_size = defaultdict(list)
        for polygon in polygons:
            by_size[len(polygon)].append(polygon)
        groups = [np.asarray(group, np.int64) for group in by_size.values()]
    triangles = [_triangulate_alike(group, points) for group in groups if group.shape[1] >= 3]
    return np.concatenate([np.empty((0, 3), np.int64), *triangles])
