import copy
import math
import pickle

import pytest
import torch
from torch import nn

import optuna_probenas as pn
from tests.estimators.helpers import build_plain_cnn, score_backbones

UNSUPPORTED_ESTIMATORS = {
    pn.CNNSpace: {"dss", "ac", "hi", "hc"},
    pn.TransformerSpace: {"zen"},
    pn.MambaSpace: {"zen", "grasp", "dss", "ac", "hi", "hc"},
}


@pytest.fixture
def short_paper_training(monkeypatch):
    """Train for two steps, of which the second is the first to update the backbone."""
    monkeypatch.setattr("optuna_probenas.estimators.probing.held_out.STEP_COUNT", 2)


@pytest.mark.usefixtures("short_paper_training")
@pytest.mark.parametrize("estimator", ["default", "paper", "az_nas"])
def test_score_depends_only_on_backbone_and_settings(estimator):
    def score_with_pilot(*backbones, seed=0):
        pilot = [build_plain_cnn(4), build_plain_cnn(8, depth=1)]
        return score_backbones(*backbones, estimator=estimator, pilot=pilot, seed=seed)

    (expected,) = score_with_pilot(build_plain_cnn())
    assert score_with_pilot(build_plain_cnn(8), build_plain_cnn())[1] == expected
    assert score_with_pilot(build_plain_cnn(), seed=1)[0] != expected


def test_score_preserves_backbone_and_global_state():
    backbone = build_plain_cnn().eval().requires_grad_(False)
    state_dict = copy.deepcopy(backbone.state_dict())
    rng_state = torch.get_rng_state()
    thread_count = torch.get_num_threads()

    with torch.inference_mode():
        scores = score_backbones(backbone)

    torch.testing.assert_close(backbone.state_dict(), state_dict, rtol=0, atol=0)
    assert not backbone.training
    assert backbone[0].weight.grad is None
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.get_num_threads() == thread_count
    assert score_backbones(build_plain_cnn()) == scores


@pytest.mark.usefixtures("short_paper_training")
@pytest.mark.parametrize("name", pn.ESTIMATORS)
def test_estimator_scores_or_rejects_family(small_space, name):
    space = small_space
    if isinstance(space, pn.CNNSpace):
        space = pn.CNNSpace(**space.values | {"norm": "batch"})
    backbone, *pilot = (architecture.backbone() for architecture in space.sample(3, 0))

    if name in UNSUPPORTED_ESTIMATORS[type(space)]:
        with pytest.raises(pn.UnsupportedNetworkError):
            score_backbones(backbone, estimator=name)
    else:
        assert math.isfinite(score_backbones(backbone, estimator=name, pilot=pilot)[0])


def test_every_estimator_can_be_pickled_for_workers():
    assert list(pickle.loads(pickle.dumps(pn.ESTIMATORS))) == list(pn.ESTIMATORS)


@pytest.mark.parametrize(
    ("backbones", "options", "message"),
    [
        (build_plain_cnn(), {}, "list of backbones"),
        (["resnet"], {}, "must be a torch.nn.Module"),
        ([nn.Sequential(build_plain_cnn(), nn.Flatten())], {}, r"\(B, C, h, w\)"),
        ([nn.Identity()], {}, "trainable parameters"),
        ([build_plain_cnn()], {"image_size": 4}, "image_size"),
        ([build_plain_cnn()], {"input_size": 0}, "input_size must be an integer of at least 1"),
        (
            [build_plain_cnn()],
            {"estimator": "az_nas", "pilot": [build_plain_cnn()]},
            "at least two",
        ),
        ([build_plain_cnn()], {"estimator": "one-shot"}, "Pass it to Objective"),
    ],
)
def test_score_rejects_invalid_arguments(backbones, options, message):
    with pytest.raises(pn.ProbeNASError, match=message):
        pn.score(backbones, **options)
