"""A headless Chromium that cannot reach other hosts, and a dashboard for it to open."""

import contextlib
import json
import re
import shutil
import threading
import urllib.request

from playwright.sync_api import sync_playwright

from optuna_probenas.report.dashboard import create_dashboard_server


@contextlib.contextmanager
def open_browser_page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        yield page
        browser.close()


@contextlib.contextmanager
def serve_dashboard(run_directory):
    """Serve a run's dashboard from a thread, and yield its URL."""
    storage = run_directory.open_storage()
    with create_dashboard_server(storage, run_directory.models_directory, 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def fetch_json(request):
    with urllib.request.urlopen(request) as response:
        return json.load(response)
