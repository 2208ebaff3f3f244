"""Which errors are stored as a candidate's failure, and which stop the search."""

import dataclasses
import math
from types import SimpleNamespace

import optuna
import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError

import optuna_probenas as pn
from optuna_probenas.exceptions import DeviceError, InfrastructureError
from optuna_probenas.hardware.reference import build_reference_model
from optuna_probenas.optimization.evaluator import EvaluationJob, Evaluator
from optuna_probenas.runtime.timing import Latency
from optuna_probenas.utils.devices import resolve_device
from tests.optimization.helpers import run_study
from tests.support.toy_spaces import ToySpace


@pytest.fixture
def fake_gpu(monkeypatch):
    """The name of a device other than the CPU that every machine has."""
    monkeypatch.setattr("optuna_probenas.optimization.resolution.resolve_device", torch.device)
    return "meta"


def create_estimator(errors_by_device):
    def measure(candidate):
        if error := errors_by_device.get(candidate.data.device.type):
            raise error
        return {"x": 1.0}

    return pn.Estimator("failing", measure, lambda signals, _: signals["x"])


def chain_errors(error, cause):
    error.__cause__ = cause
    return error


def test_diverged_candidate_completes_as_infeasible():
    estimator = pn.Estimator("nan", lambda _: {"x": math.nan}, lambda signals, _: signals["x"])
    study = run_study(pn.Objective(ToySpace(), estimator=estimator), 1)
    assert "diverged" in study.trials[0].user_attrs["failure"]
    assert study.best_trials == []


def test_memory_error_is_recorded_and_not_retried():
    first, second = run_study(pn.Objective(ToySpace(width=8, fault="raise")), 2).trials
    assert "MemoryError" in first.user_attrs["failure"]
    assert second.user_attrs["repeat_of"] == 0


def test_study_stops_if_all_initial_candidates_fail():
    with pytest.raises(pn.ProbeNASError, match="all failed. MemoryError"):
        run_study(pn.Objective(ToySpace(fault="raise")), 20)


@pytest.mark.parametrize(
    ("error", "device_types"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 MiB"), ["meta", "cpu"]),
        (torch.AcceleratorError("CUDA error: unspecified launch failure"), ["meta", "cpu"]),
        (RuntimeError("CUDA error: no kernel image is available for execution"), ["meta"]),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"), ["meta"]),
        (DeviceError("The device cannot run it. CUDA failure 2: out of memory"), ["meta"]),
        (LocalEntryNotFoundError("The hub cannot be reached"), ["meta", "cpu"]),
        (chain_errors(RuntimeError("No weights"), ConnectionResetError()), ["meta", "cpu"]),
    ],
)
def test_infrastructure_error_is_not_stored_as_failure(fake_gpu, error, device_types):
    errors_by_device = dict.fromkeys(device_types, error)
    estimator = create_estimator(errors_by_device)
    objective = pn.Objective(ToySpace(width=8), estimator=estimator, device=fake_gpu)
    study = optuna.create_study(directions=objective.directions)
    with pytest.raises(InfrastructureError, match="not recorded as a failed trial"):
        study.optimize(objective, n_trials=1)
    errors_by_device.clear()
    study.optimize(objective, n_trials=1)
    assert study.trials[1].user_attrs["score"] == 1


def test_runtime_error_on_gpu_and_cpu_is_stored_as_failure(fake_gpu):
    estimator = create_estimator(dict.fromkeys([fake_gpu, "cpu"], RuntimeError("Shape mismatch")))
    (trial,) = run_study(pn.Objective(ToySpace(), estimator=estimator, device=fake_gpu), 1).trials
    assert trial.user_attrs["failure"] == "RuntimeError: Shape mismatch"


def test_gpu_out_of_memory_falls_back_to_cpu(fake_gpu):
    estimator = create_estimator({fake_gpu: torch.OutOfMemoryError("CUDA out of memory")})
    (trial,) = run_study(pn.Objective(ToySpace(), estimator=estimator, device=fake_gpu), 1).trials
    assert trial.user_attrs["score"] == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that does not work")
def test_resolve_device_skips_gpu_without_kernels(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert resolve_device(None).type == "cpu"
    assert "does not work" in caplog.text


def evaluate_with_failing_benchmark(provider, *, runs_reference_model):
    def request(benchmark_request):
        if runs_reference_model and benchmark_request.model_bytes == build_reference_model():
            return Latency(1.0, 1.0, 20)
        raise DeviceError("The device cannot run the model.")

    resolved = pn.Objective(ToySpace(), estimator="params").resolved
    # The stub of the parent process answers all requests, so nothing connects to this target.
    target = pn.Target("ssh://board", provider=provider)
    evaluator = Evaluator(resolved=dataclasses.replace(resolved, target=target))
    job = EvaluationJob(architecture=resolved.sample_architectures(1)[0])
    return evaluator(job, SimpleNamespace(request=request))


@pytest.mark.parametrize("provider", ["CPUExecutionProvider", "TensorrtExecutionProvider"])
def test_model_that_working_provider_rejects_is_stored_as_failure(provider):
    measurements = evaluate_with_failing_benchmark(provider, runs_reference_model=True)
    assert measurements.failure == "DeviceError: The device cannot run the model."


@pytest.mark.parametrize(
    ("provider", "runs_reference_model"),
    [("CUDAExecutionProvider", True), ("TensorrtExecutionProvider", False)],
)
def test_gpu_error_in_benchmark_is_not_stored_as_failure(provider, runs_reference_model):
    with pytest.raises(InfrastructureError):
        evaluate_with_failing_benchmark(provider, runs_reference_model=runs_reference_model)
