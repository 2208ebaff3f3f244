"""Generate a detection and a segmentation dataset: discs of brick and gravel on grass.

python studies/demo_marks.py OUTPUT_DIRECTORY

OUTPUT_DIRECTORY/boxes gets YOLO labels, and OUTPUT_DIRECTORY/masks gets PNG masks.
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

IMAGE_COUNT = 40
WIDTH = 128
HEIGHT = 96
CLASS_NAMES = ("brick", "gravel")
TEXTURE_DIRECTORY = Path(__file__).with_name("surfaces")


def crop_texture(name: str, width: int, height: int, rng: random.Random) -> Image.Image:
    """Return a random crop of the texture `name`."""
    with Image.open(TEXTURE_DIRECTORY / f"{name}.jpg") as texture:
        left = rng.randrange(texture.width - width)
        top = rng.randrange(texture.height - height)
        return texture.crop((left, top, left + width, top + height))


def generate_sample(rng: random.Random) -> tuple[Image.Image, Image.Image, list[str]]:
    """Return an image with one disc in each half, its mask, and its YOLO rows."""
    image = crop_texture("grass", WIDTH, HEIGHT, rng)
    mask = Image.new("L", (WIDTH, HEIGHT))
    yolo_rows = []
    for offset in (0, WIDTH // 2):
        class_id = rng.randrange(len(CLASS_NAMES))
        diameter = rng.randrange(32, 56)
        left = offset + rng.randrange(WIDTH // 2 - diameter)
        top = rng.randrange(HEIGHT - diameter)

        disc = Image.new("1", (diameter, diameter))
        ImageDraw.Draw(disc).ellipse((0, 0, diameter - 1, diameter - 1), fill=1)
        image.paste(crop_texture(CLASS_NAMES[class_id], diameter, diameter, rng), (left, top), disc)
        mask.paste(class_id + 1, (left, top), disc)  # Class 0 of the mask is the grass.

        center_x = (left + diameter / 2) / WIDTH
        center_y = (top + diameter / 2) / HEIGHT
        yolo_rows.append(f"{class_id} {center_x} {center_y} {diameter / WIDTH} {diameter / HEIGHT}")
    return image, mask, yolo_rows


def main() -> None:
    """Write both datasets."""
    boxes_directory = Path(sys.argv[1], "boxes")
    masks_directory = Path(sys.argv[1], "masks")
    for name in ("boxes/images", "boxes/labels", "masks/images", "masks/masks"):
        Path(sys.argv[1], name).mkdir(parents=True, exist_ok=True)
    (boxes_directory / "classes.txt").write_text("\n".join(CLASS_NAMES))
    (masks_directory / "classes.txt").write_text("\n".join(("grass", *CLASS_NAMES)))

    rng = random.Random(0)
    for index in range(IMAGE_COUNT):
        image, mask, yolo_rows = generate_sample(rng)
        image.save(boxes_directory / "images" / f"{index}.png")
        (boxes_directory / "labels" / f"{index}.txt").write_text("\n".join(yolo_rows))
        image.save(masks_directory / "images" / f"{index}.png")
        mask.save(masks_directory / "masks" / f"{index}.png")


if __name__ == "__main__":
    main()
