"""Fork workers and commands from a server that has already imported PyTorch and timm.

This saves six seconds per process. A command in a new interpreter starts its workers normally.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from optuna_probenas import cli
from optuna_probenas.parallel.worker import WORKER_ENVIRONMENT
from tests.support.constants import TESTS_DIRECTORY

CONTEXT = multiprocessing.get_context("forkserver")
# Libraries read variables as they are imported, so the server must not inherit those of one test.
SERVER_ENVIRONMENT = os.environ | WORKER_ENVIRONMENT
# Names the directory with the stdout and stderr files that a command shares with its workers.
OUTPUT_VARIABLE = "FORKED_COMMAND_OUTPUT"
COMMAND_TIMEOUT_SECONDS = 240


def start_fork_server():
    """Start the server, unless it is running."""
    CONTEXT.set_forkserver_preload(["tests.support.fork_server_preload"])
    with mock.patch.dict(os.environ, SERVER_ENVIRONMENT, clear=True):
        forkserver.ensure_running()


def call_with_environment(environment, target, *arguments):
    os.environ.clear()
    os.environ.update(environment)
    if OUTPUT_VARIABLE in environment:
        for name, stream in {"stdout": sys.stdout, "stderr": sys.stderr}.items():
            with Path(environment[OUTPUT_VARIABLE], name).open("a") as file:
                os.dup2(file.fileno(), stream.fileno())
    target(*arguments)


def create_process(target, args, daemon, env):
    """Create a process, with the signature of loky's `Process`."""
    start_fork_server()
    arguments = (os.environ | env, target, *args)
    return CONTEXT.Process(target=call_with_environment, args=arguments, daemon=daemon)


def patch_worker_context():
    context = SimpleNamespace(Process=create_process)
    return mock.patch("optuna_probenas.parallel.worker.get_context", return_value=context)


def run_command(arguments, server_address, server_authkey):
    """Run the command line in a child of the server, whose workers are forked from it too."""
    # multiprocessing has no public way to share a server, and would start a second one.
    server = forkserver._forkserver
    server._forkserver_address = server_address
    server._forkserver_authkey = server_authkey
    server.ensure_running = forkserver.ensure_running = lambda: None
    os.chdir(TESTS_DIRECTORY.parent)
    sys.argv = ["probenas", *arguments]
    with patch_worker_context():
        cli.main()


class ForkedCommand:
    """The command line, running in a process of its own."""

    def __init__(self, *arguments):
        self._arguments = list(map(str, arguments))
        self._output_directory = Path(tempfile.mkdtemp())
        for name in ("stdout", "stderr"):
            (self._output_directory / name).touch()
        start_fork_server()
        server = forkserver._forkserver
        self.process = create_process(
            target=run_command,
            args=(self._arguments, server._forkserver_address, server._forkserver_authkey),
            daemon=False,
            env={OUTPUT_VARIABLE: str(self._output_directory)},
        )
        self.process.start()

    def read_stdout(self):
        return (self._output_directory / "stdout").read_text()

    def read_stderr(self):
        return (self._output_directory / "stderr").read_text()

    def wait(self):
        """Wait for the command to exit, or kill it at the timeout, and return its result."""
        self.process.join(COMMAND_TIMEOUT_SECONDS)
        self.process.kill()
        self.process.join()
        return subprocess.CompletedProcess(
            self._arguments, self.process.exitcode, self.read_stdout(), self.read_stderr()
        )


@pytest.fixture(scope="session", autouse=True)
def forked_workers():
    with patch_worker_context():
        yield
    # At exit, multiprocessing would wait for a command that a failed test left blocked.
    for process in multiprocessing.active_children():
        process.kill()


@pytest.fixture(scope="session")
def run_forked_cli():
    """Run the command line in a forked process, and return a `CompletedProcess`."""
    return lambda *arguments: ForkedCommand(*arguments).wait()
