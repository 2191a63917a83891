"""Which of a cloud's points are no part of what was scanned. docs/point_clouds.md states the same rules."""

import numpy as np
from numpy.typing import NDArray

from uda_lightning.data.points.cloud import Cloud

_FEWEST_POINTS = 32  # a smaller cloud has no shape to stand apart from
_SPACING_SAMPLES = 4096
_LONELY_SPACINGS = 3
_BULK_SHARE = 0.9
_FAR_RADII = 1.75
_CELLS_PER_RADIUS = 4
_LINK_CELLS = 3
_CLUMP_SHARE = 0.05
_BEYOND_REACH = 1.2


def zero_returns(points: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The rows that a sensor filled with 0, 0, 0. A shape's own point there is neither repeated nor lonely."""
    at_origin = np.asarray(~points.any(1))
    if not at_origin.any():
        return at_origin
    others = points[~at_origin & np.isfinite(points).all(1)]
    # Equal points get equal sums, and single numbers sort far faster than rows.
    most_copies = np.unique((others * (1, np.e, np.pi)).sum(1), return_counts=True)[1].max(initial=1)
    if at_origin.sum() > most_copies:
        return at_origin
    if len(others) < _FEWEST_POINTS:
        return np.zeros_like(at_origin)
    from scipy.spatial import KDTree

    sample = np.unique(others[:: 1 + len(others) // _SPACING_SAMPLES], axis=0)
    widest_spacing = KDTree(sample).query(sample, 2)[0][:, 1].max()
    return at_origin & (np.linalg.norm(others, axis=1).min() > _LONELY_SPACINGS * widest_spacing)


def valid_returns(cloud: Cloud) -> NDArray[np.bool_]:
    """The points that are finite, not zero-filled, and not disowned by the file."""
    valid = cloud.is_finite() & ~zero_returns(cloud.points)
    return valid if cloud.is_noise is None else valid & ~cloud.is_noise


def _quantile(values: NDArray[np.float64], share: float) -> NDArray[np.float64]:
    """Along the last axis. On a small cloud, `np.quantile` takes ten times as long as the sort."""
    ordered, (below, part) = np.sort(values), divmod(share * (values.shape[-1] - 1), 1)
    return (1 - part) * ordered[..., int(below)] + part * ordered[..., int(below) + 1]


def far_outliers(points: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Small groups far from the bulk. A thin leg is linked to the bulk, and a far wall is too wide."""
    is_outlier = np.zeros(len(points), bool)
    if len(points) < _FEWEST_POINTS:
        return is_outlier
    offsets = points - _quantile(points.T, 0.5)
    distances = np.linalg.norm(offsets, axis=1)
    radius = _quantile(distances, _BULK_SHARE)
    if not 0 < _FAR_RADII * radius < distances.max():
        return is_outlier
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    outer = distances > radius
    offsets, distances = offsets[outer], distances[outer]
    # Linking cells instead of points keeps the pairs few, however dense the cloud.
    cells, cell_of = np.unique(np.round(offsets / radius * _CELLS_PER_RADIUS), axis=0, return_inverse=True)
    tree = KDTree(cells)
    num_groups, group_of_cell = connected_components(tree.sparse_distance_matrix(tree, _LINK_CELLS), directed=False)
    groups = group_of_cell[cell_of.ravel()]

    nearest = np.full(num_groups, np.inf)
    lowest, highest = np.full((num_groups, 3), np.inf), np.full((num_groups, 3), -np.inf)
    np.minimum.at(nearest, groups, distances)
    np.minimum.at(lowest, groups, offsets)
    np.maximum.at(highest, groups, offsets)
    is_small = (np.bincount(groups) <= _CLUMP_SHARE * len(points)) & ((highest - lowest).max(1) < nearest / 2)
    is_apart = (is_small & (nearest > _FAR_RADII * radius))[groups]
    # A sweep thins out with distance, and its lone returns are no strays while the scene reaches as far.
    reach = distances[~is_apart].max(initial=radius)
    is_outlier[outer] = is_apart & (nearest[groups] > _BEYOND_REACH * reach)
    return is_outlier
