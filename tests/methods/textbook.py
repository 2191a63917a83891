"""The papers' formulas, written the slow and plain way. Nothing here may call the library that it is to check."""

import torch
import torch.nn.functional as F


def cross_entropy(logits, labels):
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten())


def entropy(probabilities):
    return -(probabilities * probabilities.log()).sum(-1)


def information_loss(logits):
    probabilities = logits.softmax(-1)
    return entropy(probabilities).mean() - entropy(probabilities.mean(0))


def class_confusion(logits, temperature):
    probabilities = (logits.flatten(0, -2) / temperature).softmax(-1)
    certainty = 1 + (-entropy(probabilities.detach())).exp()
    confusion = probabilities.T @ torch.diag(len(certainty) * certainty / certainty.sum()) @ probabilities
    confusion = confusion / confusion.sum(1, keepdim=True)
    return (confusion.sum() - confusion.trace()) / len(confusion)


def reversed_gradient(features, strength):
    """The same values, with `-strength` times the gradient."""
    return features.detach() - strength * (features - features.detach())


def domain_loss(source_logits, target_logits, weights=None):
    """The source is domain 1. The two batches are of one size."""
    logits = torch.cat([source_logits.flatten(), target_logits.flatten()])
    is_source = (torch.arange(len(logits)) < source_logits.numel()).float()
    return F.binary_cross_entropy_with_logits(logits, is_source, None if weights is None else weights / weights.mean())


def squared_distances(first, second):
    return (first[..., :, None, :] - second[..., None, :, :]).square().sum(-1)


def mmd(source, target, source_weights=None, target_weights=None, bandwidths=None):
    """The squared distance between two weighted mean embeddings, by default with DAN's five kernels."""
    if bandwidths is None:
        usual = torch.pdist(torch.cat([source, target]).detach()).square().mean()
        bandwidths = [usual / 4, usual / 2, usual, 2 * usual, 4 * usual]

    def mean_kernel(first, first_weights, second, second_weights):
        kernel = sum((-squared_distances(first, second) / bandwidth).exp() for bandwidth in bandwidths)
        return first_weights @ kernel @ second_weights / (first_weights.sum() * second_weights.sum())

    source = source, torch.ones(len(source)) if source_weights is None else source_weights
    target = target, torch.ones(len(target)) if target_weights is None else target_weights
    return mean_kernel(*source, *source) + mean_kernel(*target, *target) - 2 * mean_kernel(*source, *target)


def local_mmd(source, labels, target, memberships):
    shared = set(labels.tolist()) & set(memberships.argmax(1).tolist())
    return sum(mmd(source, target, (labels == label).float(), memberships[:, label]) for label in shared) / len(shared)


def class_moments(features, labels):
    """Each class's mean, and its covariance divided by n."""
    classes = [features[labels == label] for label in labels.unique()]
    return torch.stack([rows.mean(0) for rows in classes]), torch.stack([rows.T.cov(correction=0) for rows in classes])


def augmented_cross_entropy(logits, labels, weight, shifts, covariances):
    """ISDA's bound on the expected loss of features that are drawn from `N(f + shifts[y], covariances[y])`."""
    gaps = weight - weight[labels][..., None, :]
    moved = torch.einsum("...cd,...d->...c", gaps, shifts[labels])
    spread = torch.einsum("...cd,...de,...ce->...c", gaps, covariances[labels], gaps)
    return cross_entropy(logits + moved + spread / 2, labels)


def prototype_loss(features, means, labels, temperature):
    return cross_entropy(F.cosine_similarity(features[..., None, :], means, dim=-1) / temperature, labels)


def chamfer_distance(restored, clouds, masks):
    distances = [
        squared_distances(ours[mask], cloud[mask]) for ours, cloud, mask in zip(restored, clouds, masks, strict=True)
    ]
    return sum(pairs.amin(0).mean() + pairs.amin(1).mean() for pairs in distances) / len(distances)


def grid_places(points):
    """Which third of [-1, 1] each coordinate lies in."""
    return torch.bucketize(points.contiguous(), torch.tensor([-1 / 3, 1 / 3]))


def grid_cells(points):
    return grid_places(points) @ torch.tensor([9, 3, 1])


def quarter_turns(points, axis):
    """The clouds after 0, 1, 2 and 3 anticlockwise right angles about the x or the y axis."""
    turns = [points]
    for _ in range(3):
        x, y, z = turns[-1].unbind(-1)
        turns.append(torch.stack({"x": [x, -z, y], "y": [z, y, -x]}[axis], -1))
    return torch.stack(turns)


def normals(clouds, k):
    nearest = squared_distances(clouds, clouds).topk(k, largest=False).indices
    patches = clouds[torch.arange(len(clouds))[:, None, None], nearest].double()
    return torch.linalg.svd(patches - patches.mean(2, keepdim=True)).Vh[..., -1, :].float()


def distance_to_surface(queries, clouds):
    spacing = squared_distances(clouds, clouds).sort().values[..., 1:4].mean(-1).sqrt()
    dead_zone = spacing.sort().values[:, -20:].mean(1, keepdim=True) / 2
    return (squared_distances(queries, clouds).amin(-1).sqrt() - dead_zone).relu()
