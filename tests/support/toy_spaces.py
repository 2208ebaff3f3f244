"""Small and deliberately faulty search spaces, which tests also load through `--space`."""

import contextlib
import importlib
import os
import signal
import time
from dataclasses import dataclass

from torch import nn

import optuna_probenas as pn

# Names a file. `ToyArchitecture.backbone` blocks for as long as that file exists.
BLOCKING_FILE_VARIABLE = "TOY_BLOCKING_FILE"
HANG_SECONDS = 3600
POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class ToyArchitecture(pn.Architecture):
    """Two convolutions. `fault` selects a failure to inject while they are built."""

    family = "toy"
    width: int
    fault: str

    def backbone(self):
        if self.fault == "crash":
            os.abort()
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "timm":
            importlib.import_module("timm")
        if self.fault == "hang":
            time.sleep(HANG_SECONDS)
        while os.path.exists(os.environ.get(BLOCKING_FILE_VARIABLE, "")):
            time.sleep(POLL_INTERVAL_SECONDS)
        if self.fault == "raise":
            raise MemoryError("<b>too large</b>")
        return nn.Sequential(nn.Conv2d(3, self.width, 4, 4), nn.GELU(), nn.Conv2d(self.width, 8, 1))


class ToySpace(pn.Space):
    hyperparameters = {
        "width": pn.Hyperparameter(tuple(range(4, 200))),
        "fault": pn.Hyperparameter(("none",)),
    }

    def architecture(self, values):
        return ToyArchitecture(input_size=32, **values)


def create_small_cnn_space():
    return pn.CNNSpace(resolution=(32, 64), width_multiplier=0.5, blocks=(1, 2))


def create_two_family_space():
    return pn.AllSpace(cnn=create_small_cnn_space(), transformer=None, mamba=None, toy=ToySpace())


def create_faulty_space():
    return ToySpace(width=8, fault=("none", "crash", "raise", "kill"))


def create_timm_importing_space():
    return ToySpace(fault="timm")


def create_failing_space():
    return ToySpace(fault="raise")


def create_hanging_space():
    return ToySpace(width=8, fault="hang")


def ignore_first_sigterm():
    """Act as a space factory that swallows the interrupt raised for SIGTERM, and then hangs."""
    importlib.import_module("optuna_probenas.cli.main").SIGNAL_RESEND_SECONDS = 0.5
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGTERM)
    time.sleep(HANG_SECONDS)
