"""The export command: a model as ONNX with its id maps, written only if onnxruntime agrees with PyTorch."""

import importlib.util
import tempfile
from pathlib import Path
from typing import TypedDict, cast

import pyarrow.parquet as pq

from tailwise.jobs.context import Context
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake.releases import newest, releases
from tailwise.jobs.training.refit import served
from tailwise.pipelines.errors import InputError


class ExportResult(TypedDict):
    """Where the ONNX file is, and how far its scores are from PyTorch's."""

    run_id: str
    file: str
    largest_difference: float


def export(context: Context, out: Path, run_id: str | None = None) -> ExportResult:
    """Export the named run, or else the current one, or else the config's."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} must be a new or empty folder: export overwrites nothing")
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise JobError("export needs ONNX: install Tailwise with its extra `onnx`")
    current = newest(releases(context.lake), "current")
    run_id = served(context, run_id or (current["run_id"] if current else None))
    from tailwise.recmodels.exporting import TOLERANCE, largest_difference, write_onnx
    from tailwise.recmodels.policy.policy import Policy, load_policy
    from tailwise.recmodels.recommender import Recommender

    home = context.lake.model(run_id)
    recommender = Recommender(home, policy=Policy(final=load_policy(home).final))
    folder = cast(Path, recommender.folder)
    model = recommender.stored.model.settings
    if not model.parts.learns or not model.pointwise:
        raise InputError(f"{model.name} has no learned score for a single item, so it cannot be exported")
    out.parent.mkdir(parents=True, exist_ok=True)
    with context.terminal.bar("export"), tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        (partial := Path(scratch) / "export").mkdir()
        write_onnx(recommender, partial / "model.onnx")
        if not (difference := largest_difference(recommender, partial / "model.onnx")) <= TOLERANCE:
            raise JobError(f"onnxruntime's scores differ from PyTorch's by {difference:.1e}, so nothing was written")
        for name in ("items.parquet", "users.parquet"):
            (partial / name).write_bytes((folder / name).read_bytes())
        if (prices := recommender.ranker.prices(recommender.stored.knob)) is not None:
            items = pq.read_table(partial / "items.parquet").append_column("price", [prices.numpy()])
            pq.write_table(items, partial / "items.parquet")
        partial.replace(out)
    return {"run_id": run_id, "file": str(out / "model.onnx"), "largest_difference": difference}
