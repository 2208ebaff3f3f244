from types import SimpleNamespace

import optuna
import pytest
import torch

import optuna_probenas as pn
from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.estimators.linear_probe.dense import compute_dense_cv_correlation
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.hardware.counting import count_macs, count_parameters
from optuna_probenas.models.pretrained.space import UNPRUNED_VALUES
from optuna_probenas.tasks.detection.task import Detection
from optuna_probenas.tasks.segmentation.task import Segmentation
from tests.support.annotated_datasets import generate_images, write_roboflow_coco
from tests.tasks.helpers import make_single_box


def select_default_resolutions(object_side, image_shape=(3000, 4000)):
    target = make_single_box([0, 0, object_side, object_side], image_shape)
    resolutions, _ = Detection(1).select_resolutions([target])
    return resolutions


def test_neck_is_searched_counted_stored_and_exported_in_every_family(small_space):
    space = small_space.for_dense_task((64,), ())
    assert {"neck_width", "neck_depth", "neck_stride"} <= space.distributions.keys()

    for sampled, task in zip(space.sample(2, 0), (Detection(2), Segmentation(3)), strict=True):
        architecture = sampled.with_shape_policy(InputShapePolicy(aspect_ratio=1.5))
        model = task.build_model(architecture)
        cost = task.estimate_cost(architecture)
        assert cost.params == count_parameters(model)
        assert cost.macs == count_macs(model, architecture.input_shape)
        assert pn.Architecture.from_json(architecture.to_json()) == architecture

    exporter = OnnxExporter()
    exported = exporter.export_for_benchmark(
        model, architecture.input_shape, precision="fp32", input_kind="float32"
    )
    (output,) = exporter.load(exported.model_bytes).get_outputs()
    assert output.name == "mask"
    assert output.type == "tensor(uint8)"
    assert min(output.shape[1:]) >= 16


def test_select_resolutions_grows_for_small_objects_up_to_image_size():
    assert select_default_resolutions(0.5)[-1] == 224
    assert select_default_resolutions(0.02)[-1] == 640
    assert select_default_resolutions(0.02)[0] > 160
    assert select_default_resolutions(0.02, (240, 320))[-1] == 256


@pytest.mark.parametrize(
    ("object_side", "strides", "widened_strides"),
    [(0.05, (4, 8), (4, 8, 16)), (0.3, (8, 16), (8, 16, 32)), (0.7, (16, 32), (16, 32))],
)
def test_adapt_space_scales_neck_stride_unless_user_set_it(object_side, strides, widened_strides):
    target = make_single_box([0, 0, object_side, object_side], (600, 800))
    subset = SimpleNamespace(annotations=[target])

    space = Detection(1).adapt_space(pn.CNNSpace(), subset)
    fixed_space = Detection(1).adapt_space(pn.CNNSpace(neck_stride=4), subset)

    assert space.values["neck_stride"] == strides
    assert space.widened().values["neck_stride"] == widened_strides
    assert fixed_space.values["neck_stride"] == (4,)


def test_dense_linear_probe_prefers_resolution_that_resolves_objects(pretrained_name, tmp_path):
    write_roboflow_coco(tmp_path, generate_images(20))
    space = pn.PretrainedSpace(
        pretrained_name, resolution=(32, 128), neck_stride=8, **UNPRUNED_VALUES
    )
    study = optuna.create_study(direction="maximize")
    for resolution in (32, 128):
        study.enqueue_trial({"resolution": resolution})

    study.optimize(pn.Objective(space, tmp_path, objectives=["score"]), 2)

    coarse, fine = (trial.user_attrs["signals"] for trial in study.trials)
    assert coarse["cells"] < fine["cells"]
    assert coarse["fineness"] < fine["fineness"]


def test_dense_cv_correlation_does_not_reward_overfitting():
    features = torch.randn(90, 200, generator=torch.Generator().manual_seed(0))
    targets = features[:, :2]

    assert compute_dense_cv_correlation(features[:, :5], targets, [40, 50, 0]) > 0.95
    assert compute_dense_cv_correlation(features[:, 2:], targets, [30, 30, 30]) < 0.1
