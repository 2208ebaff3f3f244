"""The contract that every registered task must satisfy."""

import pickle
import subprocess
import sys

import pytest

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.tasks.detection.task import Detection
from optuna_probenas.tasks.registry import (
    TASK_NAMES,
    get_metric_names,
    get_task_descriptor,
    restore_bundle_task,
    restore_task,
)


@pytest.fixture(params=TASK_NAMES)
def task(request):
    return get_task_descriptor(request.param).load_task_class()(num_classes=3)


def test_task_has_its_registered_descriptor(task):
    assert get_task_descriptor(task.name) is task.descriptor
    assert task.descriptor.primary_metric in get_metric_names()


def test_task_survives_storage_and_pickling(task):
    fields = task.get_metadata_fields()

    assert restore_task(task.to_dict()) == task
    assert restore_bundle_task(task.name, num_classes=3, fields=fields) == task
    assert pickle.loads(pickle.dumps(task)) == task


@pytest.mark.parametrize("fine_tuning", [False, True])
def test_get_recipe_uses_default_epochs_unless_given(task, fine_tuning):
    small = task.get_recipe(fine_tuning=fine_tuning, image_count=10)
    large = task.get_recipe(fine_tuning=fine_tuning, image_count=10**6)
    explicit = task.get_recipe(fine_tuning=fine_tuning, image_count=10, epochs=2, seed=7)

    assert small.is_fine_tuning == fine_tuning
    assert small.epochs == small.max_default_epochs
    assert large.epochs == large.min_default_epochs
    assert (explicit.epochs, explicit.seed) == (2, 7)


def test_detection_stores_max_boxes():
    record = {"name": "detect", "classes": 2, "most_boxes": 300}

    assert Detection(2, max_boxes=300).to_dict() == record
    assert restore_task(record).max_boxes == 300


def test_get_task_descriptor_rejects_unknown_name():
    with pytest.raises(ProbeNASError, match="Did you mean 'detect'"):
        get_task_descriptor("detection")


def test_descriptors_load_without_pytorch():
    script = (
        "import sys\n"
        "from optuna_probenas.tasks.registry import get_metric_names\n"
        "get_metric_names()\n"
        "assert 'torch' not in sys.modules\n"
    )

    subprocess.run([sys.executable, "-c", script], check=True)
