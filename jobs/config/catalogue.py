"""Settings of the tables that describe items and users."""

from pydantic import Field, field_validator

from tailwise.pipelines.settings import ConfigSection, InputSettings
from tailwise.recmodels.data.attributes import Kind


class AttributeSettings(ConfigSection):
    """How a table of items' or users' attributes is read."""

    id: str | None = None
    """The column of ids, where its name is not a usual one."""
    encoding: str = "utf-8"
    """Of text and JSON, by any name that Python knows."""
    separator: str | None = Field(default=None, min_length=1)
    """Of delimited text. By default it is found as a log's is."""
    names: tuple[str, ...] | None = Field(default=None, min_length=2)
    """The names of the first columns, for text with no header. Any others are left out."""
    kinds: dict[str, Kind] = Field(default_factory=dict)
    """For a column, what it means as a feature, where its name and values do not tell."""

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str) -> str:
        return InputSettings.known_encoding(name)


class ItemSettings(AttributeSettings):
    """How the catalogue is read, and what turns its text into vectors."""

    text_model: str | None = None
    """A sentence-transformers model, by its name on the hub or its folder, which turns text into vectors."""
