"""Run the manual's examples, page by page, with fewer trials and epochs and with looser limits."""

import functools
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import optuna_probenas as pn
from optuna_probenas.cli.main import probenas as cli_group
from optuna_probenas.storage.finalists import read_finalist_index

ROOT_DIRECTORY = Path(__file__).parent.parent
PAGES = [ROOT_DIRECTORY / "README.md", *sorted((ROOT_DIRECTORY / "docs").rglob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The benchmarks take hours. The examples of applications.md need other runtimes, and have a test
# module of their own.
PAGES_WITH_EXAMPLES = [
    page
    for page in PAGES
    if EXAMPLE_PATTERN.search(page.read_text())
    and page.parent.name != "benchmarks"
    and page.name != "applications.md"
]
SUBSTITUTIONS = {
    r"(trials[ =])\d+": r"\g<1>2",
    r'(latency-ms |"latency_ms": )[\d.]+': r"\g<1>5000",
    r"pn.MambaSpace\(\)": "pn.MambaSpace(resolution=32, layers=4)",
    r"pn.CNNSpace\(\)": "pn.CNNSpace(resolution=32, blocks=1)",
    r'pn.search\("cnn"': "pn.search(pn.CNNSpace(resolution=32)",
    r"probenas search (?!.*--(space|resolution|input-shape))": "probenas search --resolution 32 ",
    r"pn.PretrainedSpace\(\)": 'pn.PretrainedSpace("mobilenetv3_small_050", resolution=48)',
    r"workers=2": "workers=1",
}
SHORT_SEARCH_OPTIONS = {"trials": 1, "donors": "mobilenetv3_small_050", "resolution": 48}
SHORT_TRAINING_OPTIONS = {"epochs": 1, "top": 1}
DETECTION_OPTIONS = {"resolution": 64}
OPTIONS_BY_COMMAND = {
    "run": SHORT_SEARCH_OPTIONS | SHORT_TRAINING_OPTIONS,
    "train": SHORT_TRAINING_OPTIONS,
}
IMAGES_PER_CLASS = 20


def substitute_recommended_trial(code):
    trial_numbers = read_finalist_index(Path("runs/first/models")).trial_numbers
    return code.replace("trial-17", f"trial-{trial_numbers[0]}") if trial_numbers else code


def run_script(arguments, monkeypatch):
    script = ROOT_DIRECTORY / arguments[0] if arguments[0].startswith("studies") else arguments[0]
    monkeypatch.setattr(sys, "argv", arguments)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as exit_request:
        assert not exit_request.code


def run_shell_line(line, run_cli_in_process, monkeypatch):
    program, *arguments = shlex.split(line, comments=True)
    if program == "python":
        run_script(arguments, monkeypatch)
    elif program != "probenas":
        # These are the commands that installed and started the tests.
        assert program in ("make", "pip")
    elif arguments[0] == "dashboard":
        # The server never exits, so only its arguments are parsed. The browser tests run it.
        cli_group.commands["dashboard"].make_context("dashboard", arguments[1:])
    else:
        options = OPTIONS_BY_COMMAND.get(arguments[0], {})
        if "demo/boxes" in arguments:
            options = options | DETECTION_OPTIONS
        extra_arguments = [f"--{name}={value}" for name, value in options.items()]
        status, stdout, stderr = run_cli_in_process(*arguments, *extra_arguments)
        assert status == 0, stdout + stderr


@pytest.fixture
def short_defaults(pretrained_name, monkeypatch):
    monkeypatch.setattr("optuna_probenas.training.teacher.DEFAULT_TEACHER_MODEL", pretrained_name)
    monkeypatch.setattr("optuna_probenas.pipeline.teacher_embeddings.HIGH_RESOLUTION", 48)
    # After one epoch on a few images, rounding decides whether a model is better than chance.
    monkeypatch.setattr("optuna_probenas.storage.bundles.describe_quality_problem", lambda _: None)
    short_run = functools.partial(pn.run, **SHORT_SEARCH_OPTIONS, **SHORT_TRAINING_OPTIONS)
    monkeypatch.setitem(vars(pn), "run", short_run)
    monkeypatch.setitem(vars(pn), "train", functools.partial(pn.train, **SHORT_TRAINING_OPTIONS))


@pytest.mark.usefixtures("short_defaults")
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, request, run_cli_in_process, device_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT_DIRECTORY / "studies")
    run_script(["studies/demo_photos.py", "images"], monkeypatch)
    for image_path in Path("images").glob("*/*.png"):
        if int(image_path.stem) >= IMAGES_PER_CLASS:
            image_path.unlink()
    namespace = {}
    for language, code in EXAMPLE_PATTERN.findall(page.read_text()):
        for pattern, replacement in SUBSTITUTIONS.items():
            code = re.sub(pattern, replacement, code)
        if "ssh://" in code:
            code = code.replace("ssh://pi@raspberrypi", request.getfixturevalue("sshd").url)
            code = code.replace("venv/bin/python", device_python)
        if "postgresql://" in code:
            url = request.getfixturevalue("postgres").create_database()
            code = code.replace("postgresql://me@db.example/nas", url)
        if language == "python":
            exec(substitute_recommended_trial(code), namespace)
            continue
        for line in code.replace("\\\n", "").splitlines():
            run_shell_line(substitute_recommended_trial(line), run_cli_in_process, monkeypatch)


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT_DIRECTORY / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
            assert anchor in anchors, path


def test_api_reference_is_current_and_covers_every_public_name():
    generator = runpy.run_path(str(ROOT_DIRECTORY / "docs" / "generate_api_reference.py"))
    reference = generator["OUTPUT_PATH"].read_text(encoding="utf-8")
    assert reference == generator["generate_reference"](), "Run docs/generate_api_reference.py."
    assert [name for name in pn.__all__ if f"`pn.{name}`" not in reference] == []
