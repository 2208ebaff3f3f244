"""Random edits that turn an image into a near-duplicate of itself."""

import io

from PIL import Image, ImageEnhance, ImageFilter, ImageOps


def blur_and_compress(image, rng):
    file = io.BytesIO()
    image.filter(ImageFilter.GaussianBlur(min(image.size) / 150)).save(file, "JPEG", quality=30)
    return Image.open(file)


def flip_or_transpose(image, rng):
    return image.transpose(rng.choice(list(Image.Transpose)))


def rotate_and_crop(image, rng):
    border = tuple(round(rng.uniform(0, 0.04) * side) for side in image.size * 2)
    rotated = image.rotate(rng.uniform(-4, 4), Image.Resampling.BILINEAR)
    return ImageEnhance.Brightness(ImageOps.crop(rotated, border)).enhance(rng.uniform(0.8, 1.2))
