"""What Spark needs beside Python: a Java runtime, Delta's two jars, and Hadoop's clients for S3 and Azure."""

import os
import re
import shutil
import subprocess
import tempfile
from importlib.metadata import distribution, version
from pathlib import Path
from xml.sax.saxutils import quoteattr

import platformdirs

from tailwise.jobs.config.engines import SparkSettings
from tailwise.jobs.errors import JobError
from tailwise.pipelines.errors import InputError

_INSTALL = "install Java 17 or 21 (apt install openjdk-17-jre-headless, or brew install openjdk@17)"
_S3_LIBRARIES = (
    ("org.apache.hadoop", "hadoop-aws"),
    ("software.amazon.awssdk", "bundle"),
    ("software.amazon.s3.analyticsaccelerator", "analyticsaccelerator-s3"),
)
_S3_RELEASES = {"4.0": ("3.4.1", "2.24.6"), "4.1": ("3.4.2", "2.29.52", "1.2.1"), "4.2": ("3.5.0", "2.35.4", "1.3.1")}
"""For each Spark, the releases of those libraries that fit the Hadoop inside it."""
_AZURE_RELEASES = {"4.2": "3.5.0"}


def find_java() -> str:
    """Find the ``java`` that Spark will use."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home) / "bin") if home else None)
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    if not java or not found:
        raise JobError(f"no Java found {f'in JAVA_HOME ({home})' if home else 'on the PATH'}: {_INSTALL}")
    if int(found[1]) < 17:
        raise JobError(f"Java {found[1]} is too old for Spark: {_INSTALL}")
    return java


def delta_jars(java: str, settings: SparkSettings, s3: bool = False, azure: bool = False) -> list[Path]:
    """Give the configured jars, or else the cached ones, which are fetched on first use."""
    if settings.jars:
        if missing := [str(jar) for jar in settings.jars if not jar.is_file()]:
            raise InputError(f"spark.jars names files that do not exist: {', '.join(missing)}")
        return [jar.resolve() for jar in settings.jars]
    cache = Path(os.environ.get("TAILWISE_CACHE") or platformdirs.user_cache_dir("tailwise")).absolute() / "jars"
    spark, delta = version("pyspark").rpartition(".")[0], version("delta-spark")
    wanted = [("io.delta", name, delta) for name in (f"delta-spark_{spark}_2.13", "delta-storage")]
    if s3:
        wanted += [(*library, release) for library, release in zip(_S3_LIBRARIES, _S3_RELEASES[spark], strict=False)]
    if azure:
        if spark not in _AZURE_RELEASES:
            raise InputError(f"with Spark {spark}, give Delta's jars and hadoop-azure with its own in spark.jars")
        wanted.append(("org.apache.hadoop", "hadoop-azure", _AZURE_RELEASES[spark]))
    jars = {each: cache / f"{each[1]}-{each[2]}.jar" for each in wanted}
    for coordinates, jar in jars.items():
        if not jar.exists():
            _fetch(java, coordinates, jar, settings.jar_repository)
    return list(jars.values())


def _fetch(java: str, coordinates: tuple[str, str, str], jar: Path, mirror: str | None) -> None:
    """Fetch a jar from one repository, with PySpark's Ivy. ``spark.jars.packages`` would also ask a third party's."""
    group, name, release = coordinates
    ivy = next(Path(str(distribution("pyspark").locate_file("pyspark/jars"))).glob("ivy-*.jar"))
    root = f" root={quoteattr(mirror)}" if mirror else ""
    jar.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar.parent) as scratch:
        (Path(scratch) / "ivy.xml").write_text(
            '<ivysettings><settings defaultResolver="one"/>'
            f'<resolvers><ibiblio name="one" m2compatible="true"{root}/></resolvers></ivysettings>'
        )
        command = [java, "-jar", str(ivy), "-settings", "ivy.xml", "-cache", f"{scratch}/cache", "-notransitive"]
        command += ["-dependency", group, name, release, "-confs", "default", "-retrieve", "[artifact].[ext]"]
        fetched = Path(scratch) / f"{name}.jar"
        if subprocess.run(command, cwd=scratch).returncode or not fetched.exists():
            raise JobError(
                f"could not fetch {jar.name} from {'spark.jar_repository' if mirror else 'Maven Central'}: "
                "set spark.jar_repository to a mirror that has it, or spark.jars to local copies"
            )
        fetched.replace(jar)
