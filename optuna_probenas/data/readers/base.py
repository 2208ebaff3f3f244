"""The interface of a dataset format, and the candidates that its reader returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.readers.annotations.errors import AnnotationErrors
from optuna_probenas.data.readers.annotations.raw import RawAnnotationSet
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.targets import AnnotationSet
from optuna_probenas.runtime.constants import CLASSIFY
from optuna_probenas.utils.progress import ProgressCallback


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """One interpretation of a directory.

    Attributes:
        task: The task that it yields targets for.
        format_name: Name of the format, for use in messages.
        source_paths: The files or directories because of which the format applies.
        is_default: Whether it applies if the user specifies no task.
    """

    task: str
    format_name: str
    source_paths: Sequence[str]
    is_default: bool = True

    def describe_source(self) -> str:
        """Return the format and the reason why it applies, for use in messages."""
        other_count = len(self.source_paths) - 1
        suffix = f" and {other_count:,} more" if other_count else ""
        return f"{self.format_name} ({self.source_paths[0]!r}{suffix})"


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelCandidate(Candidate):
    """An interpretation with one class label per image.

    Attributes:
        dataset: The images by split and class. If the labels are ambiguous, its `layout_error`
            states the cause.
        yields_to_annotations: Whether boxes or masks take precedence if the user specifies no task,
            because the labels may be mere metadata.
        is_directory_layout: Whether the labels are names of directories. Those take precedence over
            label files that agree with them.
    """

    dataset: ImageDataset
    task: str = CLASSIFY
    yields_to_annotations: bool = True
    is_directory_layout: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class AnnotationCandidate(Candidate):
    """An interpretation with boxes or a mask per image.

    Attributes:
        images: The images that have an annotation.
        parse: Produces the annotations.
        errors: The problems found so far. `parse` adds to them.
        raw_set: The parsed objects, unless the annotations are mask images.
        mask_paths: The image files that are masks. Later readers do not list them as images.
        omits_empty_images: Whether the format may have no entry for an image without objects.
        yields_to_class_directories: Whether class directories take precedence if the user
            specifies no task.
    """

    images: list[str]
    parse: Callable[[ProgressCallback], AnnotationSet]
    errors: AnnotationErrors
    raw_set: RawAnnotationSet | None = None
    mask_paths: frozenset[str] = frozenset()
    omits_empty_images: bool = False
    yields_to_class_directories: bool = False


class DatasetReader(ABC):
    """Recognizes and reads one dataset format. It is stateless.

    Attributes:
        format_name: Name of the format, for use in messages.
        file_description: The files of the format, for the list of supported formats.
        tasks: The tasks that the format can hold targets for.
    """

    format_name: ClassVar[str]
    file_description: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]]

    @abstractmethod
    def find_candidates(self, files: DatasetFiles) -> list[Candidate]:
        """Return the interpretations of a directory: none if the format does not apply.

        Raises:
            ProbeNASError: If the format applies, but its files cannot be read.
        """
