"""The `probenas` command group, its signal handling and its exit statuses."""

import os
import signal
import sys
import threading
from types import FrameType
from typing import NoReturn

import click

from optuna_probenas import __version__
from optuna_probenas.cli.commands.dashboard import serve_dashboard
from optuna_probenas.cli.commands.evaluate import evaluate_bundle
from optuna_probenas.cli.commands.export import export_front
from optuna_probenas.cli.commands.inspect import inspect_dataset
from optuna_probenas.cli.commands.measure import measure_latency
from optuna_probenas.cli.commands.report import write_run_report
from optuna_probenas.cli.commands.run import run_search_and_training
from optuna_probenas.cli.commands.search import search_architectures
from optuna_probenas.cli.commands.train import train_finalists
from optuna_probenas.cli.console import log_to_console
from optuna_probenas.cli.next_command import redact_passwords
from optuna_probenas.exceptions import DownloadError, ProbeNASError

SIGNAL_RESEND_SECONDS = 15

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_DOWNLOAD_FAILED = 69  # EX_UNAVAILABLE in sysexits.h.
EXIT_INTERRUPTED = 130


@click.group(
    commands=[
        inspect_dataset,
        run_search_and_training,
        search_architectures,
        train_finalists,
        evaluate_bundle,
        measure_latency,
        export_front,
        write_run_report,
        serve_dashboard,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(__version__)
def probenas() -> None:
    """Hardware-aware neural architecture search for image models on edge devices.

    Finds and trains the most accurate classifier, detector or segmenter for your dataset that
    satisfies your latency and size constraints. To start:

    \b
        probenas run --data images/ --max-latency-ms 1 --out runs/first
    """  # noqa: D301 (Click reads the backspace character as "do not rewrap".)


def main() -> NoReturn:
    """Run the command line. An error that a user can cause is printed without a traceback."""
    signal.signal(signal.SIGINT, _raise_keyboard_interrupt)
    signal.signal(signal.SIGTERM, _raise_keyboard_interrupt)
    # Idle OpenBLAS threads of the sampler would busy-wait on the workers' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with log_to_console():
            sys.exit(probenas.main(prog_name="probenas", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        _exit_with_message(error.format_message(), EXIT_USAGE)
    except click.ClickException as error:
        _exit_with_message(f"Error: {error.format_message()}", EXIT_USAGE)
    except DownloadError as error:
        _exit_with_message(f"Error: {error}", EXIT_DOWNLOAD_FAILED)
    except (ProbeNASError, OSError) as error:
        _exit_with_message(f"Error: {error}", EXIT_FAILURE)
    except click.Abort:
        _exit_with_message(
            "Interrupted. Finished work is saved, and the same command resumes.", EXIT_INTERRUPTED
        )


def _raise_keyboard_interrupt(signal_number: int, frame: FrameType | None) -> NoReturn:
    """Stop the command, and resend the signal later: finalizers and imports can swallow it."""
    timer = threading.Timer(SIGNAL_RESEND_SECONDS, os.kill, (os.getpid(), signal.SIGTERM))
    timer.daemon = True
    timer.start()
    raise KeyboardInterrupt


def _exit_with_message(message: str, status: int) -> NoReturn:
    """Print `message` and exit. It may quote a storage URL that was given to the wrong option."""
    click.echo(redact_passwords(message), err=True)
    sys.exit(status)
