"""Settings of Spark and Ray."""

from pathlib import Path

from pydantic import Field

from tailwise.pipelines.settings import ConfigSection


class SparkSettings(ConfigSection):
    """Where Spark runs, and with what."""

    master: str | None = None
    """A cluster's URL, such as ``spark://host:7077``. Default: Spark runs inside the command."""
    scratch: str | None = None
    """A folder that a cluster's executors share. Default: one in the lake."""
    memory: str = Field(default="4g", pattern=r"^\d+[mg]$")
    """The JVM's heap, and that of each executor."""
    jars: tuple[Path, ...] = ()
    """Local copies of the jars that `tailwise doctor` lists. With these, nothing is fetched."""
    jar_repository: str | None = None
    """The URL of a Maven mirror to fetch them from, in place of Maven Central."""
    conf: dict[str, str | int | float | bool] = Field(default_factory=dict)
    """Further Spark properties."""


class RaySettings(ConfigSection):
    """Where the work of training and scoring runs."""

    address: str | None = None
    """A cluster's ``host:port``, or ``auto``. Default: the work stays on this machine."""
    cpus: int | None = Field(default=None, ge=1)
    """How many of this machine's cores training and scoring may use. Default: all."""
