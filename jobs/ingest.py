"""The ingest job: a log's rows become events or rejects, and new users and items get indices."""

from dataclasses import replace
from pathlib import Path

from deltalake import DeltaTable

from tailwise.jobs import ids
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record, Step
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.columns import named_roles
from tailwise.pipelines.logs.files import Log, find_log
from tailwise.pipelines.logs.layout import Layout, find_layout
from tailwise.pipelines.settings import InputSettings

_COUNTS = ("rows", "events", "rejects", "duplicates")


def ingest(context: Context, path: str) -> Record:
    """Add the log's files that the lake has not read yet. The counts cover the earlier deliveries of its files too."""
    log = find_log(path, context.config.input)
    settings = ids.chosen(context.config, "input")
    stamps = {str(file): _stamp(file) for file in log.files}
    earlier = list(context.lake.steps("ingest").values())
    known = [step for step in earlier if step.settings["files"].items() & stamps.items()]
    if any(_reading(step.settings) != _reading(settings) for step in known):
        raise InputError(f"the lake already holds {path}, read with other input settings; use those, or a new lake")

    read = {file for step in known for file, stamp in step.settings["files"].items() if stamps.get(file) == stamp}
    fresh = {file: stamp for file, stamp in stamps.items() if file not in read}
    if fresh:
        log = replace(log, files=[Path(file) for file in fresh])
        layout = layout_of(log, context.config.input)
        timed = "time" in layout.roles
        if any(step.result["timed"] != timed for step in earlier):
            has, lacks = (path, "the lake") if timed else ("the lake", path)
            raise InputError(f"{has} has times and {lacks} has none, so their events cannot be put in one order")
        context.terminal.say(f"ingest: reading {layout}")
        key = ids.digest(fresh)
        with context.terminal.bar("ingest"):
            from tailwise.jobs.ingest_rows import ingest_rows

            first_position = sum(step.result["rows"] for step in earlier)
            version = int(fresh[str(log.root)].split()[-1]) if log.format == "delta" else None
            result = ingest_rows(context, log, layout, version, key, first_position)
        known.append(Step(settings | {"files": fresh}, result | {"timed": timed}))
        context.lake.finish("ingest", key, known[-1])

    reasons: dict[str, int] = {}
    for step in known:
        reasons |= {reason: reasons.get(reason, 0) + n for reason, n in step.result["reasons"].items()}
    counts = {name: sum(step.result[name] for step in known) for name in _COUNTS}
    return counts | {"reasons": reasons, "files": len(stamps), "new_files": len(fresh)}


def _reading(settings: Record) -> Record:
    return {key: value for key, value in settings.get("input", {}).items() if key != "max_rejected"}


def _stamp(file: Path) -> str:
    """Changes when the file or the Delta table does."""
    if file.is_dir():
        table = DeltaTable(file)
        return f"{table.metadata().id} {table.version()}"
    return f"{file.stat().st_size} {file.stat().st_mtime_ns}"


def layout_of(log: Log, settings: InputSettings) -> Layout:
    if log.format != "delta":
        return find_layout(log, settings)
    names = [field.name for field in DeltaTable(log.root).schema().fields]
    return Layout(names, named_roles(names, settings))
