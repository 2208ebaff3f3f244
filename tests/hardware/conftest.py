import pytest

import optuna_probenas as pn


@pytest.fixture
def ssh_target(sshd, device_python):
    return pn.Target(sshd.url, python=device_python)
