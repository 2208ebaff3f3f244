"""The stopping rules and the drift correction of `benchmark_session`, on a simulated clock."""

import itertools
from types import SimpleNamespace

import pytest

from optuna_probenas.runtime import timing
from optuna_probenas.runtime.timing import BenchmarkConfig, ReferenceModel, benchmark_session

pytestmark = pytest.mark.all_timing_rounds


@pytest.fixture
def make_session(monkeypatch):
    """Create sessions whose run number `index` takes `get_seconds(index)`."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def make(get_seconds):
        run_indices = itertools.count()

        def run(*_):
            clock.now += get_seconds(next(run_indices))

        return SimpleNamespace(get_inputs=list, run=run)

    return make


def test_cold_run_is_excluded(make_session):
    session = make_session(lambda index: 0.5 if index == 0 else 0.004)
    latency = benchmark_session(session, BenchmarkConfig())
    assert (latency.median_ms, latency.p95_ms) == pytest.approx((4, 4))
    assert latency.run_count == 20


def test_benchmark_stops_early_when_clearly_over_limit(make_session):
    latency = benchmark_session(make_session(lambda _: 0.01), BenchmarkConfig(limit_ms=2))
    assert latency.run_count == 3
    assert latency.p95_ms is None


def test_very_slow_model_gets_one_warm_run(make_session):
    session = make_session(lambda index: 0.9 if index == 0 else 0.3)
    latency = benchmark_session(session, BenchmarkConfig(need_p95=False))
    assert latency.run_count == 1
    assert latency.median_ms == pytest.approx(300)


def test_slow_model_gets_p95_only_on_request(make_session):
    session = make_session(lambda _: 0.3)
    assert benchmark_session(session, BenchmarkConfig(need_p95=False)).p95_ms is None
    assert benchmark_session(session, BenchmarkConfig(need_p95=True)).run_count == 20


def test_steady_slowdown_of_device_is_divided_out(make_session):
    reference = ReferenceModel(make_session(lambda index: 0.1 if index == 0 else 0.0003))
    config = BenchmarkConfig(limit_ms=4.1, reference_ms=0.2)
    latency = benchmark_session(make_session(lambda _: 0.006), config, reference)
    assert (latency.median_ms, latency.p95_ms, latency.drift) == pytest.approx((4, 4, 1.5))


@pytest.mark.parametrize(
    "get_reference_seconds",
    [
        pytest.param(lambda index: 3e-3 if index < 8 else 3e-4, id="slow at first"),
        pytest.param(lambda index: 3e-3 * (1 + index // 3 % 2), id="slow and uneven throughout"),
        pytest.param(lambda index: 3e-3 if 20 <= index < 60 else 3e-4, id="slow in between"),
        pytest.param(lambda index: 3e-3 if index >= 45 else 3e-4, id="slow at the end"),
    ],
)
def test_disturbed_reference_does_not_reduce_latency(make_session, get_reference_seconds):
    reference = ReferenceModel(make_session(get_reference_seconds))
    config = BenchmarkConfig(reference_ms=0.3)
    latency = benchmark_session(make_session(lambda _: 0.004), config, reference)
    assert latency.median_ms == pytest.approx(4)


def test_baseline_from_busy_device_does_not_inflate_later_latencies(make_session):
    reference = ReferenceModel(make_session(lambda _: 3e-4))
    config = BenchmarkConfig(reference_ms=0.45)
    idle = benchmark_session(make_session(lambda _: 4e-3), config, reference)
    reference.session = make_session(lambda _: 4.5e-4)
    busy = benchmark_session(make_session(lambda _: 6e-3), config, reference)
    assert (idle.median_ms, busy.median_ms, busy.drift) == pytest.approx((4, 4, 1.5))


def test_disturbed_benchmark_is_repeated(make_session):
    session = make_session(lambda index: 8e-3 if 8 <= index < 24 else 4e-3)
    assert benchmark_session(session, BenchmarkConfig()).median_ms == pytest.approx(4)
