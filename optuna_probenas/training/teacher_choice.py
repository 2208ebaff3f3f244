"""The values of the `teacher` argument. This module loads without PyTorch."""

import os

DEFAULT_TEACHER = "default"
NO_TEACHER = "none"
DEFAULT_TEACHER_MODEL = "vit_small_patch14_dinov2.lvd142m"
# The second teacher, which embeds crops. It is used only beside the default teacher.
CROP_TEACHER_MODEL = "mobilenetv3_large_100.ra_in1k"

# `DEFAULT_TEACHER`, a timm model name, a model directory, or `NO_TEACHER` or None.
TeacherChoice = str | os.PathLike[str] | None
