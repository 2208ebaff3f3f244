"""Constants that several test modules share."""

from pathlib import Path

import optuna_probenas as pn

TESTS_DIRECTORY = Path(__file__).parents[1]
STORED_RUNS_DIRECTORY = TESTS_DIRECTORY / "stored"
# Names that need escaping in HTML, in CSV and in tab-separated output.
CLASS_NAMES = ("<img src=x onerror=alert(1)>", '=1+1 "é" 猫', "tab\there")

# The tests of `models` cover every default value. Elsewhere, small networks keep the suite fast.
SMALL_SPACES = {
    "cnn": lambda: pn.CNNSpace(resolution=(32, 64), width_multiplier=0.5, blocks=(1, 2)),
    "transformer": lambda: pn.TransformerSpace(
        resolution=64, patch_size=(8, 16), embed_dim=(16, 24), layers=4, heads=2, qkv_dim=32
    ),
    "mamba": lambda: pn.MambaSpace(
        resolution=64, patch_size=(8, 16), hidden_dim=(16, 24), layers=4, block_type="hybrid"
    ),
}
