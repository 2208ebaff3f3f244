import math
from types import SimpleNamespace

import pytest
import torch

from optuna_probenas.tasks.detection.task import Detection
from optuna_probenas.tasks.loss import AugmentedBatch
from tests.tasks.helpers import make_single_box


def test_decoder_keeps_one_box_per_object_and_class():
    head_output = torch.zeros(1, 6, 8, 16)
    head_output[0, :2] = -20
    head_output[0, 4:] = math.log(8)
    head_output[0, 0, 4, 4] = 4
    head_output[0, 0, 4, 6] = 3  # Overlaps the previous box, and has its class.
    head_output[0, 1, 4, 6] = 2
    head_output[0, 0, 4, 12] = 1

    (rows,) = Detection(2).create_decoder((64, 128))(head_output)

    rows = rows[rows[:, 4] > 0.01]
    assert rows[:, 5].tolist() == [0, 1, 0]
    assert (16 * rows[:, 0]).tolist() == [0.5, 2.5, 8.5]


@pytest.mark.parametrize(("predicted_side", "should_increase"), [(8, True), (2, False)])
def test_loss_raises_off_center_score_only_for_accurate_box(predicted_side, should_increase):
    target = make_single_box([2 / 12, 2 / 12, 10 / 12, 10 / 12], (96, 96))
    loss = Detection(1).create_loss(SimpleNamespace(head=torch.nn.Conv2d(5, 5, 1)), [target], 0)
    loss.apply_heads = lambda feature_maps, batch: feature_maps[-1]
    log_side = math.log(predicted_side)
    channels = torch.tensor([-1, -1.5, 0.5, log_side, log_side])
    head_output = channels[None, :, None, None].repeat(1, 1, 12, 12).requires_grad_()
    coordinates = torch.linspace(-11 / 12, 11 / 12, 12)[None]
    batch = AugmentedBatch(images=None, mirrored=None, y=coordinates, x=coordinates)

    loss([head_output], batch, [target]).backward()

    assert (head_output.grad[0, 0, 5, 7] < 0) == should_increase
    assert head_output.grad[0, 0, 0, 0] > 0
