"""The constants that divide the time budget of a search."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SearchBudgetPolicy:
    """How a search uses its time. Fractions are of the whole budget unless stated otherwise.

    Attributes:
        fill_fraction: Until this much has elapsed, a search continues past its number of trials.
        grace_fraction: A trial that might not finish still starts while this much remains. Once
            there is a Pareto front, it is also how long trials may run past the submit deadline.
        finalization_seconds: Time reserved for writing the front and the report.
        finalization_seconds_per_trial: Time added to that for each completed trial.
        finalization_margin: Factor on the estimated time to export and benchmark the front.
        benchmarks_per_front_trial: Expected benchmarks for each trial of the front: three rounds,
            and a share of those of the trials that replace it.
        reestimation_growth_factor: The finalization time is estimated again whenever the number
            of completed trials has grown by this factor.
        screening_fraction: Time for finding calibration architectures within the limits.
        longest_run_fraction: Time by which their longest probing runs must have started.
        calibration_fraction: Time by which all calibration jobs must have started.
        max_calibration_fraction: Calibration jobs are canceled after this fraction of the time
            that remained before calibration.
        planned_fraction: Fraction of the time after calibration that is planned for trials.
            Candidates differ in cost, and the front has to be written.
    """

    fill_fraction: float = 0.88
    grace_fraction: float = 0.08
    finalization_seconds: float = 2.0
    finalization_seconds_per_trial: float = 5e-4
    finalization_margin: float = 1.2
    benchmarks_per_front_trial: int = 4
    reestimation_growth_factor: float = 1.03
    screening_fraction: float = 0.08
    longest_run_fraction: float = 0.12
    calibration_fraction: float = 0.2
    max_calibration_fraction: float = 0.4
    planned_fraction: float = 0.85
