"""The six probing tasks of Fan and Yang (CVPR 2026)."""

from optuna_probenas.estimators.probing.tasks.color_shape import COLOR_SHAPE
from optuna_probenas.estimators.probing.tasks.inpainting import INPAINTING
from optuna_probenas.estimators.probing.tasks.jigsaw import JIGSAW
from optuna_probenas.estimators.probing.tasks.memorization import MEMORIZATION
from optuna_probenas.estimators.probing.tasks.motion import MOTION
from optuna_probenas.estimators.probing.tasks.rotation import ROTATION

PROBING_TASKS = (JIGSAW, INPAINTING, ROTATION, COLOR_SHAPE, MOTION, MEMORIZATION)
