import pytest

from optuna_probenas.utils.progress import ProgressEvent, ProgressTracker, track_progress


def test_track_progress_reports_each_item_and_the_end():
    events = []
    items = track_progress("ab", events.append, stage="Reading", total=2, unit="image")
    assert list(items) == ["a", "b"]
    states = [(event.completed, event.is_finished) for event in events]
    assert states == [(0, False), (1, False), (2, False), (2, True)]


def test_tracker_finishes_its_stage_after_an_error():
    events = []
    with pytest.raises(KeyError), ProgressTracker(events.append, ProgressEvent(stage="Training")):
        raise KeyError
    assert events[-1].is_finished
