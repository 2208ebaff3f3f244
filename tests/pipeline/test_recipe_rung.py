"""The choice of the recipe, and the learning rate of short trainings."""

import pytest

from optuna_probenas.pipeline.recipe_rung import select_recipe
from optuna_probenas.schemas.selection import RecipeChoice, RungFailure, RungResult
from optuna_probenas.tasks.dense.recipes import DenseFineTuningRecipe
from optuna_probenas.tasks.recipe import FineTuningRecipe, Recipe
from optuna_probenas.training.schedule import Schedule
from optuna_probenas.utils.deadline import Deadline


def create_outcomes(**losses):
    return {
        name: RungFailure(failure="diverged")
        if loss is None
        else RungResult(selection_metric=0.5, loss=loss, image_count=100, epochs_done=1)
        for name, loss in losses.items()
    }


@pytest.mark.parametrize(
    ("losses", "is_long", "expected"),
    [
        ((1, 0.9, 0.9, 1.4), True, {"learning_rate_factor": 2, "distillation_factor": 4}),
        ((1, 0.995, 1.1, 1.1), True, {"rotates": True}),
        ((1, 1.1, 1.1, 0.9), False, {}),
        ((1, None, 0.9, None), True, {"distillation_factor": 4}),
        ((None, 0.9, 0.9, 0.9), True, {}),
    ],
)
def test_select_recipe_combines_changes_that_help(losses, is_long, expected):
    names = ("default", "learning_rate_factor", "distillation_factor", "rotates")
    outcomes = create_outcomes(**dict(zip(names, losses, strict=True)))
    assert select_recipe(outcomes, is_long=is_long).to_dict() == expected


def test_choice_changes_only_fine_tuned_classifiers():
    choice = RecipeChoice(learning_rate_factor=2, distillation_factor=4, rotates=True)
    stored = FineTuningRecipe(epochs=1).with_choice(choice).to_dict()
    assert (stored["rate"], stored["distillation"], stored["rotations"]) == (0.011, 8, True)
    for recipe in (Recipe(epochs=1), DenseFineTuningRecipe(epochs=1)):
        assert recipe.with_choice(choice) == recipe
        assert recipe.get_short_training_factor(epochs=1, sample_count=1) == 1


@pytest.mark.parametrize(
    ("epochs", "sample_count", "expected"),
    [(2, 2_000, 2), (20, 20_000, 2**0.5), (60, 6_000, 1), (3, 90_000, 1)],
)
def test_short_training_has_higher_learning_rate(epochs, sample_count, expected):
    recipe = FineTuningRecipe(epochs=60)
    factor = recipe.get_short_training_factor(epochs=epochs, sample_count=sample_count)
    assert factor == pytest.approx(expected)


@pytest.mark.parametrize(("step_seconds", "expected_epochs"), [(0.1, 60), (4, 15)])
def test_schedule_estimates_epochs_before_deadline(clock, step_seconds, expected_epochs):
    deadline = Deadline.after(600, clock=clock)
    schedule = Schedule(FineTuningRecipe(epochs=60), steps_per_epoch=10, deadline=deadline)
    for _ in range(5):
        clock.seconds += step_seconds
        schedule.advance()
    assert schedule.estimate_epochs() == pytest.approx(expected_epochs)
