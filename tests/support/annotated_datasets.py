"""A synthetic dataset of squares and discs, in the layouts that annotation tools export."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

# The names need escaping in XML, HTML and CSV files.
CLASS_NAMES = ("square <b>", "=disc é")
WIDTH = 128
HEIGHT = 96
IMAGE_SIZE = (WIDTH, HEIGHT)


class AnnotatedImage(NamedTuple):
    """An image whose objects are tuples of a class ID, x0, y0, x1 and y1."""

    name: str
    split: str
    image: Image.Image
    objects: list


def generate_images(count, seed=0):
    """Generate images with one object in each half. The first image has no object."""
    rng = np.random.default_rng(seed)
    items = []
    for index in range(count):
        noise = rng.integers(60, 160, (12, 16, 3), np.uint8)
        image = Image.fromarray(noise).resize(IMAGE_SIZE)
        objects = []
        for left in (0, 64) if index > 0 else ():
            class_id = int(rng.integers(2))
            side = int(rng.integers(24, 40))
            x = left + int(rng.integers(64 - side))
            y = int(rng.integers(HEIGHT - side))
            objects.append((class_id, x, y, x + side, y + side))
            color = ("red", "yellow")[class_id]
            ImageDraw.Draw(image).polygon(compute_polygon(objects[-1]), color)
        split = "valid" if index % 4 == 3 else "train"
        items.append(AnnotatedImage(f"{seed}-{index}", split, image, objects))
    return items


def compute_polygon(obj):
    class_id, x0, y0, x1, y1 = obj
    if class_id == 0:
        return [x0, y0, x1, y0, x1, y1, x0, y1]
    angles = np.arange(12) * np.pi / 6
    radius = (x1 - x0) / 2
    points = [x0 + radius * (1 + np.cos(angles)), y0 + radius * (1 + np.sin(angles))]
    return np.transpose(points).ravel().round(2).tolist()


def write_file(path, content):
    """Write an image, a string or a JSON value, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def format_yolo_rows(item):
    return "".join(
        f"{class_id} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT}"
        f" {(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
        for class_id, x0, y0, x1, y1 in item.objects
    )


def format_voc_xml(objects, size=IMAGE_SIZE):
    elements = [
        f"<object><name>{CLASS_NAMES[class_id].replace('<', '&lt;')}</name><bndbox>"
        f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for class_id, x0, y0, x1, y1 in objects
    ]
    size_element = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return "\n".join(["<annotation>", size_element, *elements, "</annotation>"])


def build_coco_json(items, path="{}.png", polygons=False):
    """Build a COCO file with gaps in its IDs, and with Roboflow's unused parent category."""
    names = {0: "shapes", 2: CLASS_NAMES[0], 7: CLASS_NAMES[1]}
    images = [
        {"id": 5 * index, "file_name": path.format(item.name), "width": WIDTH, "height": HEIGHT}
        for index, item in enumerate(items)
    ]
    annotations = [
        {
            "image_id": 5 * index,
            "category_id": (2, 7)[class_id],
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "segmentation": [compute_polygon((class_id, x0, y0, x1, y1))] if polygons else [],
        }
        for index, item in enumerate(items)
        for class_id, x0, y0, x1, y1 in item.objects
    ]
    categories = [{"id": category_id, "name": name} for category_id, name in names.items()]
    return {"images": images, "annotations": annotations, "categories": categories}


def render_mask(item):
    mask = Image.new("L", IMAGE_SIZE)
    for obj in item.objects:
        ImageDraw.Draw(mask).polygon(compute_polygon(obj), 1 + obj[0])
    return mask


def apply_palette(mask):
    mask = mask.copy()
    mask.putpalette([0, 0, 0, 250, 50, 83, 51, 221, 255])
    return mask


def write_roboflow_yolo(root, items):
    config = f"train: ../train/images\nnc: 2\nnames: {json.dumps(CLASS_NAMES)}\n"
    write_file(root / "data.yaml", config)
    for item in items:
        write_file(root / item.split / "images" / f"{item.name}.png", item.image)
        write_file(root / item.split / "labels" / f"{item.name}.txt", format_yolo_rows(item))


def write_cvat_yolo(root, items):
    """Write Windows text files, and no file for an image without objects."""
    write_file(root / "obj.names", "\ufeff" + "\r\n".join(CLASS_NAMES))
    for item in items:
        directory = root / f"obj_{item.split}_data"
        write_file(directory / f"{item.name}.png", item.image)
        if item.objects:
            write_file(directory / f"{item.name}.txt", format_yolo_rows(item))


def write_ultralytics_polygons(root, items):
    """Write a layout in which only the YAML file identifies the splits."""
    names = "".join(f"  {class_id}: '{name}'\n" for class_id, name in enumerate(CLASS_NAMES))
    config = f"path: /else/where\ntrain: images/a\nval: images/b\nnames:\n{names}"
    write_file(root / "set.yaml", config)
    for item in items:
        directory_name = "a" if item.split == "train" else "b"
        write_file(root / "images" / directory_name / f"{item.name}.png", item.image)
        rows = []
        for obj in item.objects:
            points = np.reshape(compute_polygon(obj), (-1, 2)) / IMAGE_SIZE
            rows.append(" ".join(map(str, [obj[0], *points.ravel()])))
        write_file(root / "labels" / directory_name / f"{item.name}.txt", "\n".join(rows))


def write_roboflow_coco(root, items, polygons=False):
    for split in {item.split for item in items}:
        content = build_coco_json(
            [item for item in items if item.split == split], polygons=polygons
        )
        write_file(root / split / "_annotations.coco.json", content)
    for item in items:
        write_file(root / item.split / f"{item.name}.png", item.image)


def write_cvat_coco(root, items):
    """Write Label Studio's paths. Only the names of the JSON files identify the splits."""
    path = "..\\..\\label-studio\\media\\upload\\1\\{}.png"
    for split in ("train", "valid"):
        content = build_coco_json([item for item in items if item.split == split], path)
        write_file(root / "annotations" / f"instances_{split}.json", content)
    for item in items:
        write_file(root / "images" / f"{item.name}.png", item.image)


def write_pascal_voc(root, items):
    """Write boxes with reversed corners, and a wrong image size."""
    for split, list_name in (("train", "train"), ("valid", "val")):
        names = "\n".join(item.name for item in items if item.split == split)
        write_file(root / "VOC" / "ImageSets" / "Main" / f"{list_name}.txt", names)
    for item in items:
        objects = [(class_id, x1, y1, x0, y0) for class_id, x0, y0, x1, y1 in item.objects]
        xml = format_voc_xml(objects, (416, 416))
        write_file(root / "VOC" / "JPEGImages" / f"{item.name}.png", item.image)
        write_file(root / "VOC" / "Annotations" / f"{item.name}.xml", xml)


def write_grayscale_masks(
    root, items, transform=lambda mask: mask, names=("background", *CLASS_NAMES), suffix="png"
):
    if names:
        write_file(root / "classes.txt", "\n".join(names))
    for item in items:
        mask = transform(render_mask(item))
        write_file(root / item.split / "images" / f"{item.name}.png", item.image)
        write_file(root / item.split / "masks" / f"{item.name}.{suffix}", mask)


def write_roboflow_masks(root, items):
    names = ("background", *CLASS_NAMES)
    rows = "".join(f"{value}, {name}\n" for value, name in enumerate(names))
    for item in items:
        write_file(root / item.split / "_classes.csv", f"Pixel Value, Class\n{rows}")
        write_file(root / item.split / f"{item.name}.png", item.image)
        write_file(root / item.split / f"{item.name}_mask.png", render_mask(item))


def write_cvat_masks(root, items):
    rows = f"background:0,0,0::\n{CLASS_NAMES[0]}:250,50,83::\n{CLASS_NAMES[1]}:51,221,255::"
    write_file(root / "labelmap.txt", f"# label:color_rgb:parts:actions\n{rows}")
    validation_names = "\n".join(item.name for item in items if item.split != "train")
    write_file(root / "ImageSets/Segmentation/val.txt", validation_names)
    for item in items:
        mask = render_mask(item)
        color_mask = apply_palette(mask).convert("RGB")
        write_file(root / "JPEGImages" / f"{item.name}.png", item.image)
        write_file(root / "SegmentationObject" / f"{item.name}.png", mask)
        write_file(root / "SegmentationClass" / f"{item.name}.png", color_mask)
