"""An OpenSSH server and a PostgreSQL server that the tests start on the loopback interface."""

import contextlib
import getpass
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psutil
import psycopg
import pytest
import tenacity

PASSWORD = "s3cret-w0rd"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=90, interval=0.1):
    """Call `condition` until it returns a true value without raising, and return that value."""
    retry_if_false = tenacity.retry_if_result(lambda result: not result)
    retrier = tenacity.Retrying(
        retry=retry_if_false | tenacity.retry_if_exception_type(),
        stop=tenacity.stop_after_delay(timeout),
        wait=tenacity.wait_fixed(interval),
        reraise=True,
    )
    return retrier(condition)


class SSHServer:
    """An sshd with its own keys, the client alias `board` and an empty home directory."""

    url = "ssh://board"

    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.home = directory / "home"
        self.known_hosts_path = directory / "known_hosts"
        self.client_config_path = directory / "ssh_config"
        self._server_config_path = directory / "sshd_config"
        self._log_path = directory / "log"

        self.home.mkdir()
        (self.home / ".bashrc").write_text("printf 'Welcome, with no line end'")
        for key_name in ("host", "user"):
            command = ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", directory / key_name]
            subprocess.run(command, check=True)
        self._configure_server()
        self._configure_client()
        self.start()

    def start(self):
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        command = [program, "-D", "-f", self._server_config_path, "-E", self._log_path]
        self.process = psutil.Popen(command)
        wait_until(self._accepts_connections)

    def stop(self):
        if self.process.poll() is None:
            self.drop_connections()
            self.process.kill()
            self.process.wait()

    def count_logins(self):
        return self._log_path.read_text().count("Accepted publickey")

    def drop_connections(self):
        for process in self.process.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _accepts_connections(self):
        with socket.create_connection(("127.0.0.1", self.port)):
            return True

    def _configure_server(self):
        self._server_config_path.write_text(
            f"ListenAddress 127.0.0.1:{self.port}\n"
            f"HostKey {self.directory}/host\n"
            "PidFile none\n"
            f"AuthorizedKeysFile {self.directory}/user.pub\n"
            "StrictModes no\n"
            "UsePAM yes\n"
            f"SetEnv HOME={self.home} TMPDIR={self.home}\n"
        )
        with contextlib.suppress(PermissionError):  # Only an sshd that runs as root needs it.
            os.makedirs("/run/sshd", exist_ok=True)

    def _configure_client(self):
        host_key = (self.directory / "host.pub").read_text()
        self.known_hosts_path.write_text(f"[127.0.0.1]:{self.port} {host_key}")
        self.client_config_path.write_text(
            "Host board\n"
            "HostName 127.0.0.1\n"
            f"Port {self.port}\n"
            "Host *\n"
            f"IdentityFile {self.directory}/user\n"
            f"UserKnownHostsFile {self.known_hosts_path}\n"
            "BatchMode yes\n"
            "IdentityAgent none\n"
        )
        # ssh finds its configuration through the passwd database, so setting HOME has no effect.
        wrapper = self.directory / "ssh"
        wrapper.write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.client_config_path} "$@"'
        )
        wrapper.chmod(0o755)


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    server = SSHServer(tmp_path_factory.mktemp("sshd"))
    monkeypatch.setenv("PATH", f"{server.directory}:{os.environ['PATH']}")
    yield server
    server.stop()


class PostgresServer:
    """A new PostgreSQL cluster with the user `tester`, whose password is `PASSWORD`."""

    def __init__(self, directory):
        self.port = find_free_port()
        self._data_directory = directory / "data"
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if getpass.getuser() == "root" else None
        password_path = directory / "password"
        password_path.write_text(PASSWORD)
        if self._user:
            shutil.chown(directory, self._user)
        self._run_program(
            "initdb", "-U", "tester", "-A", "scram-sha-256", "-N", f"--pwfile={password_path}"
        )
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -F"
        self._run_program(
            "pg_ctl", "start", "-w", "-l", self._data_directory / "log", "-o", options
        )

    def stop(self):
        self._run_program("pg_ctl", "stop", "-w", "-m", "fast")

    def create_database(self):
        """Create an empty database, and return its URL."""
        server_url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}"
        name = f"d{uuid.uuid4().hex}"
        with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server_url}/{name}"

    def _run_program(self, name, *arguments):
        search_path = ":".join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
        command = [shutil.which(name, path=search_path), "-D", self._data_directory, *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def postgres():
    # The server's user cannot read pytest's temporary directory.
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        server = PostgresServer(Path(directory))
        yield server
        server.stop()
