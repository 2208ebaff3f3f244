"""A connection to the agent on a device, through the system's `ssh` program.

`optuna_probenas.runtime.agent` describes the protocol.
"""

from __future__ import annotations

import contextlib
import json
import re
import shlex
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Mapping
from typing import IO, cast

from optuna_probenas.exceptions import DeviceError, ProbeNASError
from optuna_probenas.runtime.agent import REPLY_PREFIX
from optuna_probenas.runtime.scripts import build_agent_script
from optuna_probenas.schemas.base import JsonObject

# After this time, the agent ends itself with SIGALRM.
REQUEST_TIMEOUT_SECONDS: float = 240
# If the agent has neither replied nor ended this much later, the connection is dead.
REPLY_GRACE_SECONDS: float = 60

_URL_PATTERN = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@+-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<address>[\w:.%]+)\])"
    r"(?::(?P<port>\d{1,5}))?/?"
)
_SSH_OPTIONS = (
    "-oConnectTimeout=15",
    "-oServerAliveInterval=5",
    "-oServerAliveCountMax=3",
    "-oRemoteCommand=none",
    "-oControlPath=none",  # A client that joins a control master cannot detect a dead connection.
)
# Reads a length, and then executes that many bytes of the standard input.
_BOOTSTRAP_CODE = "import sys; stdin = sys.stdin.buffer; exec(stdin.read(int(stdin.readline())))"
_SSH_ERROR_STATUS = 255
_COMMAND_NOT_RUNNABLE_STATUSES = (126, 127)
_SIGALRM_STATUS = 128 + 14


class ConnectionLostError(ProbeNASError):
    """The agent did not reply.

    Attributes:
        agent_crashed: Whether the agent's process ended while the connection was intact.
    """

    def __init__(self, message: str, *, agent_crashed: bool = False) -> None:
        super().__init__(message)
        self.agent_crashed = agent_crashed


def parse_destination(url: object) -> list[str]:
    """Convert `ssh://[user@]host[:port]` to `ssh` arguments that cannot inject an option.

    Raises:
        ProbeNASError: If `url` has another form. The message omits `url`, which may contain a
            password.
    """
    match = _URL_PATTERN.fullmatch(url) if isinstance(url, str) else None
    if not match:
        raise ProbeNASError(
            "The target's url must have the form ssh://host, ssh://user@host or"
            " ssh://user@host:port, with no password."
        )
    arguments = []
    if match["user"]:
        arguments += ["-l", match["user"]]
    if match["port"]:
        arguments += ["-p", match["port"]]
    return [*arguments, "--", match["host"] or match["address"]]


class SSHConnection:
    """An `ssh` process that runs the agent. It ends when the object is garbage collected.

    Args:
        url: `ssh://[user@]host[:port]`.
        python: The Python executable on the device.

    Raises:
        ProbeNASError: If `ssh` is not installed.
    """

    def __init__(self, url: str, *, python: str) -> None:
        self._python = python
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (the finalizer closes it)
        command = ["ssh", "-T", *_SSH_OPTIONS, *parse_destination(url), _build_command(python)]
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr
            )
        except FileNotFoundError:
            raise ProbeNASError(
                "A remote target requires the program ssh, which is not installed."
            ) from None
        self._stdin = cast("IO[bytes]", self._process.stdin)
        self._stdout = cast("IO[bytes]", self._process.stdout)
        self._finalizer = weakref.finalize(self, _end_process, self._process, self._stderr)
        agent_script = build_agent_script().encode()
        self._send(b"%d\n%s" % (len(agent_script), agent_script))

    @property
    def is_open(self) -> bool:
        """Whether the connection can take another request."""
        return self._finalizer.alive

    def close(self) -> None:
        """End the `ssh` process. The agent ends when its standard input closes."""
        self._finalizer()

    def request(self, method: str, payload: bytes, arguments: Mapping[str, object]) -> JsonObject:
        """Call a method of the agent, and return its reply. Any exception closes the connection.

        Args:
            method: Name of the method.
            payload: Its first argument, usually a serialized model.
            arguments: Its JSON-serializable keyword arguments.

        Raises:
            DeviceError: If a benchmark exceeds `REQUEST_TIMEOUT_SECONDS` on the device.
            ConnectionLostError: If there is no reply for any other reason.
        """
        header = {
            "method": method,
            "payload_size": len(payload),
            "timeout_seconds": REQUEST_TIMEOUT_SECONDS,
            **arguments,
        }
        watchdog = threading.Timer(
            REQUEST_TIMEOUT_SECONDS + REPLY_GRACE_SECONDS, self._process.kill
        )
        watchdog.start()
        try:
            self._send(json.dumps(header).encode() + b"\n")
            self._send(payload)
            return self._read_reply(method)
        except BaseException:
            # After Ctrl-C too, because the next request would receive this one's reply.
            self.close()
            raise
        finally:
            watchdog.cancel()

    def _send(self, content: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # `_read_reply` reports the cause.
            self._stdin.write(content)
            self._stdin.flush()

    def _read_reply(self, method: str) -> JsonObject:
        """Return the next reply, skipping what login scripts print."""
        for line in self._stdout:
            _, _, reply = line.partition(REPLY_PREFIX.encode())
            if reply.endswith(b"\n"):
                return dict(json.loads(reply))
        status = self._process.wait()
        # Only the device's own timeout shows that a model is slow. The watchdog may have fired
        # because of the network.
        if status == _SIGALRM_STATUS and method == "benchmark":
            raise DeviceError(
                f"The benchmark took over {REQUEST_TIMEOUT_SECONDS:g} s on the device."
            )
        raise self._create_connection_error(status)

    def _create_connection_error(self, status: int) -> ConnectionLostError:
        """Explain the exit status of `ssh`, with the last lines of its standard error."""
        self._stderr.seek(0)
        error_lines = self._stderr.read().decode(errors="replace").strip().splitlines()
        details = " ".join(error_lines[-2:])
        if status in _COMMAND_NOT_RUNNABLE_STATUSES:
            return ConnectionLostError(
                f"The device cannot run {self._python!r}. Install Python 3.8 or later, or pass"
                f" its path as --target-python. ({details})"
            )
        if status == _SSH_ERROR_STATUS or status < 0:
            return ConnectionLostError(details or "The connection closed.")
        message = f"Python on the device exited with status {status}. {details}"
        return ConnectionLostError(message.strip(), agent_crashed=True)


def _build_command(python: str) -> str:
    """Return the shell command that starts the agent on the device."""
    # Quoting disables tilde expansion, but a login starts in the home directory.
    executable = shlex.quote(re.sub("^~/", "./", python))
    # `|| exit` keeps the shell as the parent process. It reports a crash as an exit status, which
    # distinguishes the crash from a lost connection.
    return f"{executable} -B -c {shlex.quote(_BOOTSTRAP_CODE)} || exit"


def _end_process(process: subprocess.Popen[bytes], stderr: IO[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), stderr, process:
        process.kill()
