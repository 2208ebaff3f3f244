"""A server for optuna-dashboard that adds the study's constraints and this package's figures."""

import re
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import override
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import bottle
import optuna
import optuna_dashboard
from optuna.storages import BaseStorage

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.report.dashboard_detail import update_study_detail
from optuna_probenas.report.dashboard_frontend import build_frontend_script
from optuna_probenas.schemas.base import JsonObject
from optuna_probenas.storage.study_record import STUDY_RECORD_KEY

HOST = "127.0.0.1"
_STUDY_ROUTE = "/api/studies/<study_id:int>"
_LOCAL_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")


class _ThreadingServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _SilentRequestHandler(WSGIRequestHandler):
    @override
    def log_message(self, format: str, *args: object) -> None:
        pass


def create_dashboard_server(storage: BaseStorage, models_directory: Path, port: int) -> WSGIServer:
    """Create a server on the loopback interface that is ready for `serve_forever`.

    Args:
        storage: The storage whose studies are served.
        models_directory: The trained models, of which the recommended one is marked.
        port: The TCP port, or 0 for a free one.

    Raises:
        ProbeNASError: If the port cannot be bound, or optuna-dashboard is not supported.
    """
    frontend_script = build_frontend_script().encode()
    # The dashboard and the code below share one cache, so that each trial is read once.
    storage = optuna.storages.get_storage(storage)
    app: bottle.Bottle = optuna_dashboard.wsgi(storage)
    study_route = next(
        route for route in app.routes if route.rule == _STUDY_ROUTE and route.method == "GET"
    )
    get_original_detail = study_route.callback.__wrapped__

    @app.get(_STUDY_ROUTE)
    def get_study_detail(study_id: int) -> JsonObject:
        detail: JsonObject = get_original_detail(study_id)
        if any(attribute["key"] == STUDY_RECORD_KEY for attribute in detail.get("user_attrs", ())):
            # Load it on each request: renaming a study copies it and deletes the original.
            study = optuna.load_study(study_name=detail["name"], storage=storage)
            update_study_detail(detail, study, models_directory)
        return detail

    @app.get("/static/bundle.js")
    def get_frontend_script() -> bottle.HTTPResponse:
        return bottle.HTTPResponse(frontend_script, content_type="text/javascript; charset=utf-8")

    app.add_hook("before_request", _reject_foreign_host)
    try:
        return make_server(HOST, port, app, _ThreadingServer, _SilentRequestHandler)
    except OSError as error:
        raise ProbeNASError(
            f"Cannot serve on port {port}: {error.strerror}. Use --port 0 to choose a free port."
        ) from error


def _reject_foreign_host() -> None:
    """Prevent DNS rebinding, since the dashboard has no authentication."""
    if not _LOCAL_HOST_PATTERN.fullmatch(bottle.request.get_header("Host", "")):
        bottle.abort(403)
