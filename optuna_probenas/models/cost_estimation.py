"""The cost of a complete model by formula, without building it.

A formula takes microseconds. The tests check that each one equals the count on the built model.
"""

from optuna_probenas.models.architecture import DEFAULT_NUM_CLASSES, Architecture
from optuna_probenas.models.cost import Cost


def estimate_classifier_cost(
    architecture: Architecture, num_classes: int = DEFAULT_NUM_CLASSES
) -> Cost | None:
    """Return the cost of `architecture.build(num_classes)`, or None if it has no formula."""
    if not architecture.has_cost_formula():
        return None
    head_cost = Cost()
    feature_width = architecture.get_feature_width() or architecture.get_map_shapes()[-1][0]
    head_cost.add_linear(feature_width, num_classes, locations=1)
    return architecture.estimate_backbone_cost() + head_cost


def estimate_dense_model_cost(architecture: Architecture, output_channels: int) -> Cost | None:
    """Return the cost of the model that `build_dense_model` builds, or None without a formula.

    Args:
        architecture: An architecture that has a neck.
        output_channels: Number of channels that the head predicts at each location.
    """
    if not architecture.has_cost_formula():
        return None
    neck = architecture.get_neck()
    input_shapes = architecture.get_neck_input_shapes()
    _, height, width = input_shapes[0]
    head_cost = Cost()
    head_cost.add_linear(neck.width, output_channels, locations=height * width)
    return architecture.estimate_backbone_cost() + neck.estimate_cost(input_shapes) + head_cost
