"""The examples of docs/applications.md, and an emulated ARM device. The Makefile installs both."""

import functools
import http.server
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.export.onnx.session import INPUT_NAME
from optuna_probenas.models.neck import Neck
from optuna_probenas.runtime.preprocessing import to_normalized_batch
from optuna_probenas.storage.bundles import read_model_metadata
from optuna_probenas.tasks.detection.task import Detection
from optuna_probenas.tasks.segmentation.task import Segmentation
from tests.support.browser import open_browser_page
from tests.support.constants import CLASS_NAMES

MANUAL_PATH = Path(__file__).parents[1] / "docs" / "applications.md"


def read_example(heading, language):
    pattern = rf"## {re.escape(heading)}\n.*?```{language}\n(.*?)```"
    return re.search(pattern, MANUAL_PATH.read_text(), re.DOTALL)[1]


def require_installation(name):
    path = Path(sys.prefix, name)
    if not path.exists() and not os.environ.get("CI"):
        pytest.skip(f"requires {path}, which the Makefile could not install")
    return path


def run_program(directory, *command, stdin=None):
    result = subprocess.run(command, cwd=directory, capture_output=True, input=stdin)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


def run_conversion_example(heading, directory):
    converter_path = next(require_installation("runtimes").rglob("pnnx/pnnx"))
    programs = {"python": sys.executable, "pnnx": converter_path}
    for line in read_example(heading, "sh").splitlines():
        name, *arguments = shlex.split(line)
        run_program(directory, programs[name], *arguments)


def run_dense_model_in_ncnn(task, heading, *, pretrained_name, directory):
    """Return the output of an untrained model in ONNX Runtime, and what the example prints."""
    space = pn.PretrainedSpace(pretrained_name, depth=0.55, resolution=64)
    (architecture,) = space.sample(1, 0)
    model = task.build_model(architecture.with_neck(Neck(16, 1, 8)), 0).eval()
    shape = (64, 96)
    pixels = np.random.default_rng(0).integers(256, size=(1, *shape, 3), dtype=np.uint8)
    batch = to_normalized_batch(pixels)
    with torch.no_grad():  # Standardize each channel, so that every class and box size occurs.
        output = model(torch.from_numpy(batch))
        std, mean = torch.std_mean(output, (0, 2, 3))
        model.head.weight /= std[:, None, None, None]
        model.head.bias.sub_(mean).div_(std)
        if isinstance(task, Detection):
            model.head.bias[-2:] += 2
    exporter = OnnxExporter()
    exported = exporter.export_for_benchmark(model, shape, precision="fp32", input_kind="float32")
    (directory / "model.onnx").write_bytes(exported.model_bytes)
    metadata = {"labels": [0, 1, 2], "input_shape": shape, "threshold": 0.7, "most_boxes": 100}
    (directory / "model.json").write_text(json.dumps(metadata))
    Image.fromarray(pixels[0]).save(directory / "image.png")

    run_conversion_example("Detectors and segmenters in NCNN", directory)
    inference_lines = read_example("NCNN", "python").splitlines()[:-1]
    source = "\n".join([*inference_lines, read_example(heading, "python")])
    stdout = run_program(directory, require_installation("runtimes/bin/python"), "-c", source)
    (expected,) = exporter.load(exported.model_bytes).run(None, {INPUT_NAME: batch})
    return expected[0], stdout


def predict_labels(python, bundle, image_directory):
    command = [python, bundle / "predict.py", image_directory]
    environment = {**os.environ, "LC_ALL": "C"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    return [line.split("\t")[1] for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def arm_python(tmp_path_factory):
    root = require_installation("arm")
    script_path = tmp_path_factory.mktemp("arm") / "python"
    emulator = f"qemu-aarch64-static -cpu cortex-a72 -L {root}"
    script_path.write_text(f'#!/bin/sh\nexec {emulator} {root}/usr/bin/python3 "$@"\n')
    script_path.chmod(0o755)
    return str(script_path)


@pytest.fixture(scope="module")
def fine_tuned_bundle(labeled_directory, pretrained_name, tmp_path_factory):
    result = pn.run(
        labeled_directory,
        tmp_path_factory.mktemp("run"),
        trials=1,
        epochs=60,
        precision="fp32",
        donors=pretrained_name,
        teacher=None,
        resolution=48,
        workers=1,
    )
    return result.bundles[0]


@pytest.fixture
def application_directory(fine_tuned_bundle, new_image_directory, tmp_path):
    """The bundle with one image per class. Classes differ in color, so channel order matters."""
    directory = shutil.copytree(fine_tuned_bundle, tmp_path / "bundle")
    for index, label in enumerate(CLASS_NAMES):
        shutil.copy(new_image_directory / label / "0.png", directory / f"{index}.png")
    return directory


def test_cpp_example_predicts_each_class(application_directory):
    root = require_installation("cpp")
    metadata = read_model_metadata(application_directory)
    (application_directory / "main.cpp").write_text(read_example("C++", "cpp"))
    include_directory = next(root.rglob("onnxruntime_cxx_api.h")).parent
    compile_command = ("g++", "-std=c++17", f"-I{include_directory}", "main.cpp")
    linker_flags = (f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lonnxruntime")
    run_program(application_directory, *compile_command, *linker_flags)
    for index, label in enumerate(CLASS_NAMES):
        image = Image.open(application_directory / f"{index}.png")
        frame = image.resize(metadata.input_shape[::-1])
        class_id = int(run_program(application_directory, "./a.out", stdin=frame.tobytes()))
        assert metadata.labels[class_id] == label


def test_javascript_example_predicts_each_class(application_directory):
    runtime_directory = require_installation("web/node_modules/onnxruntime-web/dist")
    (application_directory / "ort").symlink_to(runtime_directory)
    (application_directory / "classify.js").write_text(read_example("JavaScript", "js"))
    import_map = json.dumps({"imports": {"onnxruntime-web/wasm": "./ort/ort.wasm.min.mjs"}})
    images = "<img src=0.png><img src=1.png><img src=2.png>"
    (application_directory / "index.html").write_text(
        f'<script type="importmap">{import_map}</script>{images}'
    )
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=application_directory
    )
    classify = "i => import('./classify.js').then(module => module.classify(document.images[i]))"
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        open_browser_page() as page,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        labels = tuple(page.evaluate(classify, index) for index in range(3))
        server.shutdown()
    assert labels == CLASS_NAMES


@pytest.mark.parametrize("runtime", ["OpenVINO", "NCNN"])
def test_runtime_example_predicts_each_class(application_directory, runtime):
    bin_directory = require_installation("runtimes/bin")
    if runtime == "NCNN":
        run_conversion_example(runtime, application_directory)
    source = read_example(runtime, "python")
    for index, label in enumerate(CLASS_NAMES):
        shutil.copy(application_directory / f"{index}.png", application_directory / "image.png")
        stdout = run_program(application_directory, bin_directory / "python", "-c", source)
        assert stdout.strip() == label


def test_ncnn_example_decodes_the_same_boxes_as_the_graph(pretrained_name, tmp_path):
    rows, stdout = run_dense_model_in_ncnn(
        Detection(3), "Boxes", pretrained_name=pretrained_name, directory=tmp_path
    )
    expected = rows[rows[:, 4] >= 0.7][:, [5, 4, 0, 1, 2, 3]]
    assert len(expected) > 5
    assert np.loadtxt(stdout.splitlines()) == pytest.approx(expected, abs=0.02)


def test_ncnn_example_decodes_the_same_mask_as_the_graph(pretrained_name, tmp_path):
    mask, _ = run_dense_model_in_ncnn(
        Segmentation(3), "Masks", pretrained_name=pretrained_name, directory=tmp_path
    )
    actual = Image.open(tmp_path / "mask.png")
    expected = Image.fromarray(mask).resize(actual.size, Image.Resampling.NEAREST)
    assert len(np.unique(mask)) == 3
    assert np.equal(actual, expected).mean() > 0.9


@pytest.mark.arm
def test_models_predict_the_same_on_arm_as_locally(
    sshd, arm_python, labeled_directory, new_image_directory, tmp_path
):
    target = pn.Target(sshd.url, python=arm_python)
    space = pn.CNNSpace(resolution=32, width_multiplier=0.5, blocks=1, norm="batch", channels=16)
    options = {"data": labeled_directory, "teacher": None, "target": target, "workers": 1}
    study = pn.search(space, tmp_path, trials=2, estimator="params", **options)
    assert study.user_attrs["probenas"]["target"]["device"].endswith("(aarch64)")
    for precision in ("fp32", "int8"):
        (bundle,) = pn.train(
            study, directory=tmp_path / "models", top=1, epochs=8, precision=precision, **options
        )
        assert read_model_metadata(bundle).device_check.to_dict() == {"photos": 6, "changed": 0}
        arm_labels = predict_labels(arm_python, bundle, new_image_directory)
        assert len(arm_labels) == 30
        assert len(set(arm_labels)) == 3
        assert arm_labels == predict_labels(sys.executable, bundle, new_image_directory)
