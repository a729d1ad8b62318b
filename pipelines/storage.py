"""Files on a mounted file system or in S3, behind one type. Needs no Spark."""

import os
import re
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from tailwise.pipelines.errors import InputError


class Stamp(NamedTuple):
    size: int
    mark: str
    """Changes when the file does."""


def place(text: str | Path) -> Path:
    """Make an absolute path. For S3 it is a ``UPath``, with the methods of ``Path`` but no atomic rename."""
    scheme, is_uri, rest = str(text).partition("://")
    if not is_uri:
        return Path(text).expanduser().absolute()
    if "@" in rest.partition("/")[0]:
        raise InputError(f"a {scheme}:// address must hold no credentials; they come from the environment")
    if scheme not in ("s3", "s3a") or not rest.strip("/"):
        raise InputError(f"{text} is neither a path on a local or mounted file system nor s3://BUCKET/FOLDER")
    try:
        import s3fs  # noqa: F401
        from upath import UPath
    except ImportError as error:
        raise InputError(f"{text} needs an S3 client: install Tailwise with its extra `s3`") from error
    found = cast(Path, UPath(f"s3://{rest.rstrip('/')}", use_listings_cache=False))
    try:
        cast(Any, found).fs.call_s3("list_objects_v2", Bucket=rest.partition("/")[0], Prefix=_key(found), MaxKeys=1)
    except Exception as error:  # the client has a class for each cause
        raise InputError(f"cannot reach {found}: {error}; check the bucket and the AWS_ variables") from error
    return found


def in_s3(path: Path) -> bool:
    return str(path).startswith("s3://")


def resolved(path: Path) -> Path:
    return path if in_s3(path) else path.resolve()


def for_spark(path: Path) -> str:
    """Give a path its scheme, since a site's default file system may be HDFS."""
    return "s3a" + str(path).removeprefix("s3") if in_s3(path) else f"file://{path.absolute()}"


def literal_path(file: Path) -> str:
    """Name a file for Spark to read, which takes every path for a glob."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", for_spark(file))


def s3_endpoint() -> str | None:
    """Give the address of a store other than Amazon's."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def listing(path: Path) -> dict[Path, Stamp]:
    """List a file, or every file below a folder."""
    if in_s3(path):  # a request per thousand files, not one for each
        found = cast(Any, path).fs.find(str(path), detail=True)
        return {
            path.with_segments(f"s3://{name}"): Stamp(about["size"], about["ETag"].strip('"'))  # type: ignore[attr-defined]
            for name, about in found.items()
            if about["type"] == "file" and not name.endswith("/")
        }
    stats = {file: file.stat() for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()}
    return {file: Stamp(stat.st_size, str(stat.st_mtime_ns)) for file, stat in stats.items()}


def make_folder(folder: Path) -> None:
    if not in_s3(folder):
        folder.mkdir(parents=True, exist_ok=True)


def write_whole(file: Path, data: bytes) -> None:
    """Write a file so that a reader sees the old one or the new one."""
    if in_s3(file):
        file.write_bytes(data)
        return
    make_folder(file.parent)
    partial = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(data)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    """Remove a folder with all that it holds, if it exists."""
    if not in_s3(folder):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with suppress(FileNotFoundError):
        cast(Any, folder).fs.rm(str(folder), recursive=True)


def _key(path: Path) -> str:
    return str(path).removeprefix("s3://").partition("/")[2]
