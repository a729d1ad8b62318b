"""Items' titles, from a table that has them."""

from pathlib import Path

from tailwise.jobs.config.catalogue import AttributeSettings
from tailwise.jobs.preparation.attribute_files import attributes_of, read_table
from tailwise.pipelines.errors import InputError


def read_titles(file: Path, settings: AttributeSettings | None = None) -> dict[str, str]:
    """Map ids to titles. The file is read as a catalogue is."""
    settings = settings or AttributeSettings()
    items = attributes_of(read_table(str(file), "item", settings), "item", settings, {})
    if not (titles := items.titles()):
        raise InputError(f"--items: no column among {', '.join(items.columns)} looks like the title")
    return titles
