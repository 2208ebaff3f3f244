"""The reader of each supported dataset format."""

from optuna_probenas.data.readers.annotations.coco import CocoReader
from optuna_probenas.data.readers.annotations.cvat import CvatReader
from optuna_probenas.data.readers.annotations.edge_impulse import EdgeImpulseReader
from optuna_probenas.data.readers.annotations.labelme import LabelMeReader
from optuna_probenas.data.readers.annotations.mask_reader import MaskReader
from optuna_probenas.data.readers.annotations.voc import VocReader
from optuna_probenas.data.readers.annotations.yolo import YoloReader
from optuna_probenas.data.readers.base import DatasetReader
from optuna_probenas.data.readers.class_directories import ClassDirectoryReader
from optuna_probenas.data.readers.tables.boxes import CsvBoxReader, ImageFolderBoxReader
from optuna_probenas.data.readers.tables.labels import CsvLabelReader, ImageFolderLabelReader

# Masks are first, so that no other reader takes them for images. Among formats that agree and
# cover equally many images, the earlier one is used.
READERS: tuple[DatasetReader, ...] = (
    MaskReader(),
    CocoReader(),
    VocReader(),
    YoloReader(),
    LabelMeReader(),
    CvatReader(),
    EdgeImpulseReader(),
    ImageFolderBoxReader(),
    CsvBoxReader(),
    ClassDirectoryReader(),
    CsvLabelReader(),
    ImageFolderLabelReader(),
)


def list_supported_tasks() -> list[str]:
    """Return the tasks that at least one format can hold targets for."""
    return sorted({task for reader in READERS for task in reader.tasks})


def describe_formats(task: str | None = None) -> str:
    """Return the formats for `task`, or all formats, for use in messages."""
    return ", ".join(
        f"{reader.format_name} ({reader.file_description})"
        for reader in READERS
        if task is None or task in reader.tasks
    )
