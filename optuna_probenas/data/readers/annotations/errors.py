"""Collects invalid annotations, so that they are reported once and with their counts."""

import logging
from collections import defaultdict

from optuna_probenas.exceptions import ProbeNASError

MAX_LISTED_LOCATION_COUNT = 10
# A warning with more locations than can be listed shows only this many examples.
EXAMPLE_LOCATION_COUNT = 3
# More invalid annotations than this suggest another format, and then none is trusted.
MAX_REJECTED_FRACTION = 0.2

logger = logging.getLogger(__name__)


class AnnotationErrors:
    """The errors and warnings of one reader. A location is a file, with a line or an entry.

    Attributes:
        rejected_images: The location and cause of the first error, by image path.
    """

    def __init__(self) -> None:
        self.rejected_images: dict[str, str] = {}
        self._locations_by_warning: dict[str, list[str]] = defaultdict(list)

    def add_warning(self, template: str, location: str) -> None:
        """Record one occurrence of a warning. `template` has a `{}` field for the count."""
        self._locations_by_warning[template].append(location)

    def reject_image(self, image: str, location: str, cause: str) -> None:
        """Exclude an image, because training without one of its objects teaches background."""
        self.rejected_images.setdefault(image, f"{location}: {cause}")

    def get_first_warning_location(self) -> str | None:
        """Return the location of the first warning, if there is any."""
        return next((locations[0] for locations in self._locations_by_warning.values()), None)

    def report(self, image_count: int) -> None:
        """Log the rejected images and the warnings.

        Raises:
            ProbeNASError: If too many of the `image_count` images were rejected.
        """
        causes = list(self.rejected_images.values())
        is_all_rejected = bool(causes) and len(causes) == image_count
        if is_all_rejected or len(causes) > max(1, MAX_REJECTED_FRACTION * image_count):
            raise ProbeNASError(
                f"The annotations of {len(causes):,} of {image_count:,} images are invalid."
                f" {causes[0]}."
            )
        if causes:
            template = "Excluded {} images with an invalid annotation"
            _log_warning(template, causes, MAX_LISTED_LOCATION_COUNT)
        for template, locations in self._locations_by_warning.items():
            is_short = len(locations) <= MAX_LISTED_LOCATION_COUNT
            _log_warning(
                template, locations, len(locations) if is_short else EXAMPLE_LOCATION_COUNT
            )


def format_location(path: str, line_number: int) -> str:
    """Format a line of a file for use in messages."""
    return f"{path!r}, line {line_number}"


def _log_warning(template: str, locations: list[str], listed_count: int) -> None:
    listed = locations[:listed_count]
    if len(locations) > listed_count:
        listed.append("and more")
    logger.warning("%s: %s.", template.format(f"{len(locations):,}"), "; ".join(listed))
