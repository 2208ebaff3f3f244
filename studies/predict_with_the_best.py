"""Call a run's recommended model from a program, with neither PyTorch nor optuna-probenas.

python studies/predict_with_the_best.py RUN_DIRECTORY IMAGE...
"""

import json
import sys
from pathlib import Path

models_directory = Path(sys.argv[1], "models")
finalists = json.loads((models_directory / "finalists.json").read_text())
sys.path.insert(0, str(models_directory / f"trial-{finalists['trials'][0]}"))

from predict import Predictor  # noqa: E402

predictor = Predictor()
for image_path in sys.argv[2:]:
    label, probability = predictor(image_path)
    print(f"{image_path} is {label} ({probability:.0%})")
