"""The postprocessor of each task."""

import numpy as np
import pytest
from PIL import Image

from optuna_probenas.runtime.postprocessing import POSTPROCESSORS

LABELS = ["cat", "dog"]
IMAGE_SIZE = (40, 20)
# A model output for each task, and the rows that predict.py prints for it.
CASES = {
    "classify": (np.log([0.25, 0.75]), [["dog", "0.7500"]]),
    "detect": (
        np.array([[0.25, 0.5, 0.5, 1, 0.9, 1], [0, 0, 1, 1, 0.1, 0]]),
        [["dog", "0.9000", "10.0", "10.0", "20.0", "20.0"]],
    ),
    "segment": (np.array([[0, 1], [1, 1]], np.uint8), [["cat", "0.2500"], ["dog", "0.7500"]]),
}


@pytest.mark.parametrize("task", POSTPROCESSORS)
def test_postprocessor_formats_output_and_implements_its_options(task):
    output, expected_rows = CASES[task]
    postprocessor = POSTPROCESSORS[task](LABELS)
    prediction = postprocessor.decode(output, lambda: IMAGE_SIZE, threshold=0.5)
    assert postprocessor.format_rows(prediction) == expected_rows
    if "draw" in postprocessor.supported_options:
        assert postprocessor.draw(Image.new("RGB", IMAGE_SIZE), prediction).getbbox()
    if "out" in postprocessor.supported_options:
        assert postprocessor.to_image(prediction).size == IMAGE_SIZE
