import pytest

from optuna_probenas.report.progress_bars import open_progress_bars
from optuna_probenas.utils.progress import ProgressEvent, ProgressTracker


def show_stage(event, *, enabled=True):
    with (
        open_progress_bars(enabled=enabled) as progress,
        ProgressTracker(progress, event) as tracker,
    ):
        tracker.update(completed=3, status="epoch 2")


@pytest.mark.parametrize(
    ("total", "unit", "expected"),
    [
        (4, "trial", "3/4 trials, 00:00 elapsed"),
        (4, "batch", "3/4 batches"),
        (None, "trial", "Stage: 3 trials, 00:00 elapsed, epoch 2"),
        (2, "trial", "Stage: 3 trials"),
        (4, None, "75%"),
    ],
)
def test_progress_bar_shows_final_state(total, unit, expected, capsys):
    show_stage(ProgressEvent(stage="Stage", total=total, unit=unit))
    assert expected in capsys.readouterr().err.splitlines()[-1]


def test_progress_bar_hides_fast_transient_stage(capsys):
    show_stage(ProgressEvent(stage="Stage", total=4, unit="image", is_transient=True))
    assert capsys.readouterr() == ("", "")


def test_disabled_progress_bars_print_nothing(capsys):
    show_stage(ProgressEvent(stage="Stage", total=4), enabled=False)
    assert capsys.readouterr() == ("", "")
