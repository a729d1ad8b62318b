"""Files on a mounted file system, in S3 or in Azure Storage, behind one type. Needs no Spark."""

import importlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from tailwise.pipelines.errors import InputError

_ACCOUNT = "AZURE_STORAGE_ACCOUNT_NAME"
SPARK_STORES = ("s3a:", "abfss:")
"""How an address in an object store begins for Spark."""
FROM_SPARK = (("^file:/+", "/"), ("^s3a:", "s3:"), ("^(abfss://[^@/]+)@[^/]+", "$1"))
"""Java's patterns and replacements that undo ``for_spark``."""
_CONTAINER = re.compile(r"([a-z0-9-]+)(?:@([a-z0-9]+)\.dfs\.core\.windows\.net)?(/.*)?")


class Stamp(NamedTuple):
    """A file's size and version, by which a change to it is seen."""

    size: int
    mark: str
    """Changes when the file does."""


def path_of(text: str | Path) -> Path:
    """Make an absolute path. In an object store it is a ``UPath``, with ``Path``'s methods but no atomic rename."""
    scheme, is_uri, rest = str(text).partition("://")
    if not is_uri:
        return Path(text).expanduser().absolute()
    azure = _CONTAINER.fullmatch(rest) if scheme in ("abfs", "abfss") else None
    if ("@" in rest.partition("/")[0] and not azure) or re.search("[?&]sig=", rest):
        raise InputError(f"a {scheme}:// address must hold no credentials; they come from the environment")
    if azure:
        return _azure_path(*azure.groups(""))
    if scheme not in ("s3", "s3a") or not rest.strip("/"):
        raise InputError(
            f"{text} is neither a path on a local or mounted file system, nor s3://BUCKET/FOLDER, "
            "nor abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/FOLDER"
        )
    found = _store_path(f"s3://{rest}", "s3fs", "s3")
    with _reaching(found, "the bucket and the AWS_ variables"):
        cast(Any, found).fs.call_s3("list_objects_v2", Bucket=rest.partition("/")[0], Prefix=_key(found), MaxKeys=1)
    return found


def _azure_path(container: str, account: str, folder: str) -> Path:
    """Leave the account out of the path: all three clients take it from the environment, with its key."""
    own = os.environ.get(_ACCOUNT)
    if not own or account not in ("", own):
        raise InputError(f"set {_ACCOUNT} to {account or 'the storage account'}; a command can use only one account")
    found = _store_path(f"abfss://{container}{folder}", "adlfs", "azure")
    with _reaching(found, "the container and the AZURE_STORAGE_ variables"):
        cast(Any, found).fs.info(container)
    return found


def _store_path(address: str, client: str, extra: str) -> Path:
    try:
        importlib.import_module(client)
        from upath import UPath
    except ImportError as error:
        raise InputError(f"{address} needs a client: install Tailwise with its extra `{extra}`") from error
    return cast(Path, UPath(address.rstrip("/"), use_listings_cache=False))


@contextmanager
def _reaching(path: Path, suspects: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a client has a class for each cause
        raise InputError(f"cannot reach {path}: {error}; check {suspects}") from error


def in_s3(path: Path) -> bool:
    return str(path).startswith("s3://")


def in_azure(path: Path) -> bool:
    return str(path).startswith("abfss://")


def in_store(path: Path) -> bool:
    return in_s3(path) or in_azure(path)


def resolved(path: Path) -> Path:
    return path if in_store(path) else path.resolve()


def for_spark(path: Path) -> str:
    """Give a path its scheme, since a site's default file system may be HDFS."""
    if in_azure(path):
        container, _, folder = str(path).removeprefix("abfss://").partition("/")
        return f"abfss://{container}@{os.environ[_ACCOUNT]}.dfs.core.windows.net/{folder}"
    return "s3a" + str(path).removeprefix("s3") if in_s3(path) else f"file://{path.absolute()}"


def literal_path(file: Path) -> str:
    """Name a file for Spark to read, which takes every path for a glob."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", for_spark(file))


def s3_endpoint() -> str | None:
    """Give the address of a store other than Amazon's."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def listing(path: Path) -> dict[Path, Stamp]:
    """List a file, or every file below a folder."""
    if in_store(path):  # a request per thousand files, not one for each
        stored, tag = cast(Any, path), "ETag" if in_s3(path) else "etag"
        alone = in_azure(path) and path.is_file()  # of which its client's `find` gives no details
        found = {stored.path: stored.fs.info(stored.path)} if alone else stored.fs.find(str(path), detail=True)
        return {
            stored.with_segments(f"{stored.protocol}://{name}"): Stamp(about["size"], about[tag].strip('"'))
            for name, about in found.items()
            if about["type"] == "file" and not name.endswith("/")
        }
    stats = {file: file.stat() for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()}
    return {file: Stamp(stat.st_size, str(stat.st_mtime_ns)) for file, stat in stats.items()}


def make_folder(folder: Path) -> None:
    if not in_store(folder):
        folder.mkdir(parents=True, exist_ok=True)


def read_whole(file: Path) -> bytes:
    """Read a file that another process may replace. Opening it in a store would ask for its size first."""
    return bytes(cast(Any, file).fs.cat_file(str(file))) if in_store(file) else file.read_bytes()


def write_whole(file: Path, data: bytes) -> None:
    """Write a file so that a reader sees the old one or the new one."""
    if in_store(file):  # in one request: in Azure, another writer's commit discards the blocks of an open file
        cast(Any, file).fs.pipe_file(str(file), data)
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
    if not in_store(folder):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with suppress(FileNotFoundError):
        cast(Any, folder).fs.rm(str(folder), recursive=True)


def _key(path: Path) -> str:
    return str(path).removeprefix("s3://").partition("/")[2]
