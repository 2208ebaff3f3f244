"""Tile three textures into a small classification dataset, for `make demo` and the tutorial.

python studies/demo_photos.py OUTPUT_DIRECTORY

The textures come from scikit-image's collection, and are CC0: brick and gravel by CC0Textures, and
grass by linolafett. No two tiles overlap.
"""

import itertools
import sys
from pathlib import Path

from PIL import Image

TILE_HEIGHT = 48
TILE_WIDTH = 64

for texture_path in sorted(Path(__file__).with_name("surfaces").glob("*.jpg")):
    class_directory = Path(sys.argv[1], texture_path.stem)
    class_directory.mkdir(parents=True, exist_ok=True)
    texture = Image.open(texture_path)
    rows = range(texture.height // TILE_HEIGHT)
    columns = range(texture.width // TILE_WIDTH)
    for index, (row, column) in enumerate(itertools.product(rows, columns)):
        left = column * TILE_WIDTH
        top = row * TILE_HEIGHT
        tile = texture.crop((left, top, left + TILE_WIDTH, top + TILE_HEIGHT))
        tile.save(class_directory / f"{index}.png")
