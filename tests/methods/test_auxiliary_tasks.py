import pytest
import torch

from tests.support import small
from uda_lightning import FD, GAST, GLRV, MLSP, RS, AdaptSegMap, DefRec, ImplicitPCDA, PointDAN
from uda_lightning.callbacks import Schedule
from uda_lightning.errors import SettingError
from uda_lightning.testing import toy_data, toy_model


@pytest.mark.parametrize(
    ("method", "terms"),
    [
        (RS, ["shuffle"]),
        (DefRec, ["reconstruction"]),
        (MLSP, ["reconstruction", "normal", "count"]),
        (GAST, ["rotation", "location"]),
        (ImplicitPCDA, ["distance"]),
        (GLRV, ["scale", "reconstruction"]),
        (FD, ["distillation"]),
        (PointDAN, ["mmd"]),
        (AdaptSegMap, ["discriminator"]),
    ],
)
def test_each_tasks_loss_falls_in_a_short_run(method, terms):
    task = "segmentation" if method is AdaptSegMap else "points"
    model, data = toy_model(method, task, **small(method)), toy_data(task, steps_per_epoch=60)
    model.schedule, model.strength = Schedule(epochs=2, warmup_epochs=1), 1.0
    optimizer, history = torch.optim.Adam(model.parameters(), 0.01), []
    for batch in data.train_dataloader():
        if method is GAST:  # a symmetric blob cannot show how it was turned
            batch = type(batch)(*(part._replace(inputs=part.inputs.abs()) for part in batch))
        if method is FD:
            batch = type(batch)(*(part._replace(views=(part.inputs,)) for part in batch))
        values = torch.stack([value for name, value in model.losses(batch).items() if name in terms])
        optimizer.zero_grad()
        values.sum().backward()
        optimizer.step()
        history.append(values.detach())
    first, last = torch.stack(history[:10]).mean(0), torch.stack(history[-20:]).mean(0)
    assert (last < first - 0.02 * first.abs()).all(), (first, last)


@pytest.mark.parametrize("method", [RS, DefRec, GAST, PointDAN])
def test_a_geometric_method_says_so_when_given_images(method):
    with pytest.raises(SettingError, match="point cloud"):
        toy_model(method, "images")


def test_the_teacher_is_the_mean_of_the_students_until_its_decay_takes_over():
    model = toy_model(FD, teacher_decay=0.6)
    for step, value in enumerate([1.0, 3.0, 12.0], 1):
        model.classifier.bias.data.fill_(value)
        model.teacher.update(model.network, step)
    assert model.teacher.network.classifier.bias[0].item() == pytest.approx(0.6 * 2 + 0.4 * 12)
    assert not model.train().teacher.network.training
