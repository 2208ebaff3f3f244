"""Reads class labels from the names of directories."""

from typing import override

from optuna_probenas.data.readers import layout
from optuna_probenas.data.readers.annotations.class_names import is_class_name_file
from optuna_probenas.data.readers.base import Candidate, DatasetReader, LabelCandidate
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.directory_layout import has_class_directories
from optuna_probenas.data.readers.listing import Directory
from optuna_probenas.runtime.constants import CLASSIFY


class ClassDirectoryReader(DatasetReader):
    """One directory per class, inside or around the directories of the splits."""

    format_name = "class directories"
    file_description = "a directory per class"
    tasks = (CLASSIFY,)

    @override
    def find_candidates(self, files: DatasetFiles) -> list[Candidate]:
        dataset = files.directory_dataset
        if not has_class_directories(dataset):
            return []
        source_paths = [
            directory.path
            for directory in files.content_root.walk()
            if directory is not files.content_root and directory.name in dataset.images_by_label
        ]
        candidate = LabelCandidate(
            format_name=self.format_name,
            source_paths=source_paths,
            dataset=dataset,
            yields_to_annotations=len(list_class_like_names(files)) < 2,
            is_directory_layout=True,
        )
        return [candidate]


def list_class_like_names(files: DatasetFiles) -> list[str]:
    """List the directories that are named for more than a file kind, split, batch or export."""
    exports = {
        directory.name for directory in files.content_root.subdirectories if _is_export(directory)
    }
    return [
        name
        for name, images in files.directory_dataset.images_by_label.items()
        if images
        and not any(map(layout.is_file_kind_word, layout.split_words(name)))
        and not layout.infer_split(name)
        and not layout.is_batch_name(name)
        and not layout.is_preview_name(name)
        and name not in exports
    ]


def _is_export(directory: Directory) -> bool:
    """Return whether a directory is a whole dataset, with subdirectories and a class list."""
    if directory.images:
        return False
    return any(is_class_name_file(path) for item in directory.walk() for path in item.other_files)
