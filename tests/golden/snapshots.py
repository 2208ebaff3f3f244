"""Reduce runs, models and scores to JSON values that do not depend on the machine."""

import json
from pathlib import Path

import onnx
import safetensors
from torch import nn

import optuna_probenas as pn
from tests.golden.scenarios import SPACES

EXPECTED_DIRECTORY = Path(__file__).with_name("expected")
# Present only if INT8 is deployed, which the measured latencies decide.
TIMING_DEPENDENT_KEYS = ("weights_only",)
# On a deep network, these amplify rounding errors: "paper" trains with Adam, and "zico" divides by
# differences of gradients. They are pinned on a shallow, smooth network instead.
ILL_CONDITIONED_ESTIMATORS = ("paper", "zico")


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def list_typed_keys(value, prefix=""):
    """Return the path and the type of every leaf. `*` stands for an index or a trial number."""
    if isinstance(value, dict):
        children = [
            ("*" if key.isdigit() else key, child)
            for key, child in value.items()
            if key not in TIMING_DEPENDENT_KEYS
        ]
    elif isinstance(value, list):
        children = [("*", child) for child in value]
    else:
        return [f"{prefix}: {type(value).__name__}"]
    paths = {path for key, child in children for path in list_typed_keys(child, f"{prefix}/{key}")}
    return sorted(paths) or [f"{prefix}: empty"]


def list_stored_keys(run_directory, study, bundle):
    paths = [
        run_directory / "front" / "front.json",
        # Rounding decides which models are on the trained front, if any.
        *(path for path in run_directory.glob("models/*.json") if path.name != "front.json"),
        *bundle.glob("*.json"),
    ]
    graph = onnx.load(bundle / "model.onnx")
    return {
        "study": list_typed_keys(study.user_attrs),
        "trial": list_typed_keys(study.trials[0].user_attrs),
        "front.csv": (run_directory / "front" / "front.csv").read_text().splitlines()[0],
        "model.onnx": sorted(entry.key for entry in graph.metadata_props),
        **{path.name: list_typed_keys(read_json(path)) for path in paths},
    }


def get_cache_keys(run_directory, study, bundle):
    return {
        "search_subset": study.user_attrs["probenas"]["photos"],
        "race": study.user_attrs.get("probenas_race", {}).get("key"),
        "finalists": study.user_attrs["probenas_finalists"]["key"],
        "teacher": [path.name for path in run_directory.glob("models/.teacher.*")],
        "dataset": read_json(bundle / "photos.json")["content"],
        "training": read_json(bundle / "model.json")["training"]["key"],
    }


def take_run_snapshot(directory, result):
    run_directory = directory / "run"
    stored_keys = list_stored_keys(run_directory, result.study, result.bundles[0])
    # Rounding may change the winner of successive halving, so trial 0 is the pinned bundle.
    (bundle,) = pn.train(
        result.study, directory / "data", run_directory / "models", trial=0, epochs=2, device="cpu"
    )
    with safetensors.safe_open(bundle / "weights.safetensors", "pt") as weights:
        tensor_names = sorted(weights.keys())
    return {
        "stored_keys": stored_keys,
        "cache_keys": get_cache_keys(run_directory, result.study, bundle),
        "state_dict_keys": tensor_names,
        "architectures": [trial.user_attrs["architecture"] for trial in result.study.trials],
        "scores": [trial.user_attrs["score"] for trial in result.study.trials],
    }


def take_family_snapshot(family):
    architecture, *references = SPACES[family]().sample(3, seed=0)
    model = architecture.build(num_classes=3, seed=0)
    pilot = [reference.build(seed=0).backbone for reference in references]
    scores = {}
    for name in pn.ESTIMATORS.keys() - ILL_CONDITIONED_ESTIMATORS:
        try:
            (scores[name],) = pn.score([model.backbone], estimator=name, pilot=pilot, device="cpu")
        except pn.UnsupportedNetworkError:
            continue
    return {
        "architecture": architecture.to_dict(),
        "state_dict_keys": list(model.state_dict()),
        "scores": scores,
        "versions": {name: pn.ESTIMATORS[name].version for name in scores},
    }


def build_smooth_network(width):
    return nn.Sequential(nn.Conv2d(3, width, 4, 4), nn.GELU(), nn.Conv2d(width, width, 1))


def take_smooth_network_snapshot(estimator):
    estimates = []
    pn.score(
        [build_smooth_network(16)],
        image_size=16,
        estimator=estimator,
        pilot=[build_smooth_network(2), build_smooth_network(32)],
        device="cpu",
        callback=estimates.append,
    )
    (estimate,) = estimates
    return {
        **estimate.signals,
        "score": estimate.score,
        "version": pn.ESTIMATORS[estimator].version,
    }
