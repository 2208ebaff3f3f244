"""Benchmarks over SSH, against a server on the loopback interface."""

import getpass
import pickle
import subprocess
import sys

import optuna
import pytest
from optuna.trial import TrialState
from torch import nn

import optuna_probenas as pn
from optuna_probenas.exceptions import DeviceError
from optuna_probenas.hardware import remote, ssh
from optuna_probenas.runtime.agent import Agent
from optuna_probenas.runtime.timing import BenchmarkConfig
from tests.support.toy_spaces import ToySpace


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_every_family_runs_on_oldest_runtime(sshd, device_python, small_space, precision):
    url = f"ssh://{getpass.getuser()}@127.0.0.1:{sshd.port}"
    target = pickle.loads(pickle.dumps(pn.Target(url, precision=precision, python=device_python)))
    (architecture,) = small_space.sample(1, 0)
    assert pn.measure(architecture.build(), architecture.input_size, target).latency_runs >= 20


def test_connect_names_what_the_device_lacks(sshd, device_python, tmp_path):
    empty_environment = tmp_path / "b a'r$e"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", empty_environment], check=True)
    cases = [
        (
            {"python": f"{empty_environment}/bin/python"},
            "cannot import numpy .* or onnxruntime .*virtual",
        ),
        ({"python": f"nowhere; touch {tmp_path}/ran"}, "cannot run 'nowhere; touch"),
        ({"python": device_python, "threads": 9999}, "usable cores"),
        ({"python": device_python, "provider": "CUDAExecutionProvider"}, "has no CUDAExec"),
    ]
    for settings, message in cases:
        with pytest.raises(pn.ProbeNASError, match=message):
            pn.Target(sshd.url, **settings).connect()
    assert not (tmp_path / "ran").exists()

    sshd.known_hosts_path.write_text("")
    with pytest.raises(pn.ProbeNASError, match="Host key verification failed"):
        pn.Target(sshd.url).connect()


def test_agent_reports_32_bit_python(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    assert "32-bit" in Agent().start(b"", "", {})["refused"]


def test_lost_connection_is_retried_and_not_recorded_as_failure(sshd, ssh_target, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_DELAYS_SECONDS", (0, 0.1))
    objective = pn.Objective(ToySpace(), estimator="params", target=ssh_target)
    study = optuna.create_study(directions=objective.directions)
    for width in (4, 5, 6):
        study.enqueue_trial({"width": width})

    study.optimize(objective, n_trials=2, callbacks=[lambda *_: sshd.drop_connections()])
    assert sshd.count_logins() == 2

    sshd.stop()
    with pytest.raises(pn.ProbeNASError, match="Lost ssh://board"):
        study.optimize(objective, n_trials=1)

    sshd.start()
    study.enqueue_trial({"width": 6})
    study.optimize(pickle.loads(pickle.dumps(objective)), n_trials=1)
    assert ["score" in trial.user_attrs for trial in study.trials] == [True, True, False, True]
    assert study.trials[2].state == TrialState.FAIL


def test_invalid_or_slow_model_raises_device_error(ssh_target, monkeypatch):
    model = nn.Conv2d(3, 8, 3)
    with pytest.raises(DeviceError, match="cannot run the model"):
        ssh_target.connect().benchmark(b"not a model", BenchmarkConfig())
    with monkeypatch.context() as patch:
        patch.setattr(ssh, "REQUEST_TIMEOUT_SECONDS", 0.01)
        with pytest.raises(DeviceError, match="took over"):
            pn.measure(model, 16, ssh_target)
    assert pn.measure(model, 16, ssh_target).latency_ms > 0


def test_unresponsive_connection_is_reopened(sshd, ssh_target, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_DELAYS_SECONDS", (0,))
    ssh_target.connect()
    for process in sshd.process.children(recursive=True):
        process.suspend()
    # The watchdog then fires after 3 s, long before the device's own timeout.
    monkeypatch.setattr(ssh, "REPLY_GRACE_SECONDS", 3 - ssh.REQUEST_TIMEOUT_SECONDS)

    assert pn.measure(nn.Conv2d(3, 8, 3), 16, ssh_target).latency_ms > 0
    assert sshd.count_logins() == 2


def test_connection_ignores_control_master_in_client_config(sshd, ssh_target):
    control_path = sshd.directory / "m"
    with sshd.client_config_path.open("a") as config:
        config.write(f"ControlMaster auto\nControlPath {control_path}\n")
    assert ssh_target.describe().device
    assert not control_path.exists()
