"""Run the `predict.py` of a bundle as a user would."""

import os
import subprocess


def run_predict_script(python, bundle, *paths):
    """Return the tab-separated fields of each output line, and the completed process."""
    result = subprocess.run(
        [python, bundle / "predict.py", *paths],
        capture_output=True,
        text=True,
        env={**os.environ, "LC_ALL": "C"},
    )
    return [line.split("\t") for line in result.stdout.splitlines()], result


def unescape_label(label):
    return label.replace("\\t", "\t")
