"""``tailwise.open``: the command's jobs as methods."""

import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, cast

import pyarrow as pa

from tailwise.jobs.analysis.audit import audit, audit_served
from tailwise.jobs.analysis.audit_results import AuditResult
from tailwise.jobs.analysis.compare import CompareResult, compare
from tailwise.jobs.analysis.diagnose import DiagnoseResult, diagnose
from tailwise.jobs.analysis.report import ReportResult, report
from tailwise.jobs.analysis.tune import TuneResult, tune
from tailwise.jobs.api.settings import Settings, config_from, given_by
from tailwise.jobs.api.staging import spark_of, staged
from tailwise.jobs.config import load_config
from tailwise.jobs.config.trees import Tree, merged, nested
from tailwise.jobs.context import Context, opened
from tailwise.jobs.evaluation.evaluate import evaluate
from tailwise.jobs.evaluation.results import EvaluateResult
from tailwise.jobs.lake import LakeStore, runs
from tailwise.jobs.lake.catalogue import TABLES
from tailwise.jobs.lake.datasets import PopularityResult, PropensitiesResult, ShardsResult
from tailwise.jobs.lake.releases import live_run
from tailwise.jobs.operations.clean import CleanResult, clean
from tailwise.jobs.operations.doctor import DoctorResult, doctor
from tailwise.jobs.operations.forget import ForgetResult, forget
from tailwise.jobs.operations.publish import PublishResult, RollbackResult, publish, roll_back
from tailwise.jobs.operations.recommend import recommend
from tailwise.jobs.operations.status import StatusResult, status
from tailwise.jobs.operations.withdraw import WithdrawResult, withdraw
from tailwise.jobs.preparation.attributes import AttributesResult
from tailwise.jobs.preparation.collecting import collect
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.ingest import IngestResult, ingest
from tailwise.jobs.preparation.inspection import InspectResult, LayoutResult, inspect, inspect_table
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.preparation.score_columns import GivenResult
from tailwise.jobs.preparation.simulate import SimulateResult, simulate
from tailwise.jobs.progress import Progress
from tailwise.jobs.rerank import RerankResults, rerank
from tailwise.jobs.run import RunResults
from tailwise.jobs.run import run as run_all
from tailwise.jobs.serving.audiences import find_audiences
from tailwise.jobs.serving.candidates import ScoresResult, score_candidates
from tailwise.jobs.serving.export import ExportResult, export
from tailwise.jobs.serving.live import BlockResult, block, describe_live
from tailwise.jobs.serving.results import RecommendResult
from tailwise.jobs.serving.service import serve
from tailwise.jobs.training.refit import RefitResult, refit
from tailwise.jobs.training.train import TrainResult, train
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import ImpressionInput
from tailwise.pipelines.storage import path_of, remove_folder

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from tailwise.recmodels.recommender import Recommender

T = TypeVar("T")
Log = object
"""A path, a pandas, Polars or Arrow frame, or a Spark DataFrame."""


class Inspection(TypedDict):
    """How a log is read, and what it holds."""

    layout: LayoutResult
    inspect: InspectResult


def open(
    lake: str | Path,
    settings: Settings | None = None,
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    spark: "SparkSession | None" = None,
) -> "Lake":
    """Open a lake, which need not exist yet, with the settings of its jobs. Nothing starts or is written."""
    config_from(preset, config, settings)
    return Lake(LakeStore.at(lake), nested(settings or {}), preset, config, spark)


@dataclass(frozen=True)
class Lake:
    """A lake with settings. Each method does what the command of its name does, and returns what ``--json`` prints.

    A method that writes holds the lake's lock, and ends the engines that it starts. ``run`` is a finished run's id.
    """

    _lake: LakeStore
    _settings: Tree = field(repr=False)
    _preset: str | None
    _file: str | Path | None
    _spark: "SparkSession | None" = field(repr=False)

    def with_settings(self, settings: Settings) -> "Lake":
        """Give the same lake with further settings, which win over the earlier ones."""
        config_from(self._preset, self._file, joined := merged(self._settings, nested(settings)))
        return replace(self, _settings=joined)

    def run(
        self,
        log: Log = None,
        *,
        with_base: bool = False,
        publish: bool = False,
        impressions: Log = None,
        random: Log = None,
        items: Log = None,
        users: Log = None,
    ) -> RunResults:
        """Run every job in order, skipping what is done. Without a log, work on the events that the lake has."""
        with self._job(log, shown=(impressions, random), tables=(items, users)) as (context, (events, *others)):
            return cast(RunResults, dict(run_all(context, events, with_base, publish, *others)))

    def rerank(
        self,
        log: Log,
        scores: Log,
        *,
        later: Log = None,
        publish: bool = False,
        report: str | Path | None = None,
        items: Log = None,
        users: Log = None,
    ) -> RerankResults:
        """Debias another system's scores, and train nothing."""
        with self._job(log, later, tables=(scores, items, users)) as (context, (events, afterwards, given, *others)):
            return cast(
                RerankResults, dict(rerank(context, events, given, afterwards, publish, _path(report), *others))
            )

    def ingest_items(self, table: Log) -> AttributesResult:
        """Add a catalogue or changes to it, and bring the live lists in step."""
        with self._job(tables=[table]) as (context, (path,)):
            return cast(AttributesResult, dict(describe_live(context, path, "item"))["items"])

    def ingest_users(self, table: Log) -> AttributesResult:
        """Likewise for users' attributes."""
        with self._job(tables=[table]) as (context, (path,)):
            return cast(AttributesResult, dict(describe_live(context, path, "user"))["users"])

    def block(self, items: Iterable[str | int] | str | int = (), *, lift: bool = False) -> BlockResult:
        """Keep items out of every list until that is lifted."""
        from tailwise.recmodels.data.ids import id_texts

        return self._do(lambda context: block(context, id_texts(items), lift))

    def serve(self) -> None:
        """Answer requests over HTTP from the current release, until interrupted."""
        serve(self._lake.root, config_from(self._preset, self._file, self._settings).serve, Progress().say)

    def inspect(self, log: Log) -> Inspection:
        """Tell how a log would be read, and what it holds."""
        with self._job(log, writes=False) as (context, (events,)):
            return cast(Inspection, dict(inspect(context, events)))

    def inspect_table(self, table: Log, kind: Literal["items", "users", "scores"]) -> AttributesResult | GivenResult:
        """Tell how a catalogue, users' attributes or scores would be read, and store nothing."""
        with self._job(tables=[table], writes=False) as (context, (path,)):
            return cast(AttributesResult | GivenResult, next(inspect_table(context, path, kind))[1])

    def ingest(self, log: Log, *, impressions: bool = False, random: bool = False) -> IngestResult:
        """Add what is new in a log to the lake."""
        with self._job(shown=[log]) if impressions or random else self._job(log) as (context, (path,)):
            return ingest(context, path, impressions, random)

    def prepare(self, log: Log = None, *, impressions: Log = None, random: Log = None) -> RunResults:
        """Run the Spark jobs alone, from ingest to shards."""
        with self._job(log, shown=(impressions, random)) as (context, (events, shown, drawn)):
            return cast(RunResults, dict(prepare(context, events, shown, drawn, collect)))

    def popularity(self) -> PopularityResult:
        """Count each item's training events."""
        return self._do(lambda context: Dataset(context).popularity())

    def propensities(self) -> PropensitiesResult:
        """Turn those counts into propensities and weights."""
        return self._do(lambda context: Dataset(context).propensities())

    def shards(self) -> ShardsResult:
        """Write each user's split history, in shards."""
        return self._do(lambda context: Dataset(context).shards())

    def train(self) -> TrainResult:
        """Train a model, or resume its training. With no ``model`` key, it is the default model."""
        return self._do(train)

    def evaluate(self, run: str | None = None) -> EvaluateResult:
        """Measure a trained model's accuracy and bias."""
        return self._do(lambda context: evaluate(context, run), run)

    def recommend(self, run: str | None = None) -> RecommendResult:
        """Write a top list for every user. A change to a release's lists is a new release, or if refused an error."""
        return self._do(lambda context: recommend(context, run), run)

    def score(self, candidates: Log, run: str | None = None) -> ScoresResult:
        """Score given (user, item) pairs into the table ``scores``."""
        with self._job(tables=[candidates], run=run) as (context, (pairs,)):
            return score_candidates(context, pairs, run)

    def audience(self, items: Iterable[str | int] | str | int, k: int = 100, run: str | None = None) -> pa.Table:
        """Find the likeliest users for each item, into the table ``audiences``. By default, by ``default_run``."""
        from tailwise.recmodels.data.ids import id_texts

        run = run or self.default_run()
        found = self._do(lambda context: find_audiences(context, id_texts(items), k, run), run)
        rows = self.table("audiences", run_id=found["run_id"]).select(["item_id", "rank", "user_id", "score"])
        return rows.sort_by([("item_id", "ascending"), ("rank", "ascending")])

    def refit(self, run: str | None = None) -> RefitResult:
        """Train an evaluated model again, on all events."""
        return self._do(lambda context: refit(context, run), run)

    def publish(self, run: str | None = None, *, force: bool = False) -> PublishResult:
        """Make a model current if it passes the gate. A refusal is the result's ``status``, not an error."""
        return self._do(lambda context: publish(context, run, force), run)

    def rollback(self) -> RollbackResult:
        """Make the previous release current again."""
        return self._do(roll_back)

    def export(self, out: str | Path, run: str | None = None) -> ExportResult:
        """Write a model as ONNX; by default, the current one."""
        return self._do(lambda context: export(context, Path(out), run), run, writes=False)

    def status(self) -> StatusResult:
        """List the runs, where each came from, and which is current."""
        return status(self._lake)

    def clean(self) -> CleanResult:
        """Join small files and delete those that no kept run needs."""
        return self._do(clean)

    def forget(self, users: Iterable[str | int] | str | int) -> ForgetResult:
        """Remove users from every table and model."""
        from tailwise.recmodels.data.ids import id_texts

        return self._do(lambda context: forget(context, id_texts(users)))

    def withdraw(self, *deliveries: str | Path) -> WithdrawResult:
        """Take back mistaken ingests, by their ids, files or folders. With none, only list them."""
        return self._do(lambda context: withdraw(context, list(map(str, deliveries))), writes=bool(deliveries))

    def doctor(self) -> DoctorResult:
        """Check Java, the jars, the lake, Spark, Ray and the GPUs."""
        return self._do(doctor, writes=False)

    def compare(self, log: Log = None, *, out: str | Path | None = None) -> CompareResult:
        """Find the lists that people like best, with accuracy as the guard."""
        with self._job(log) as (context, (events,)):
            return cast(CompareResult, dict(compare(context, events, _path(out)))["compare"])

    def tune(self, log: Log = None, *, out: str | Path | None = None) -> TuneResult:
        """Search the training settings on validation."""
        with self._job(log) as (context, (events,)):
            return cast(TuneResult, dict(tune(context, events, _path(out)))["tune"])

    def report(
        self, out: str | Path, run: str | None = None, *, comparison: str | None = None, items: str | Path | None = None
    ) -> ReportResult:
        """Write a comparison, or one run beside its base, as a web page."""
        return self._do(lambda context: report(context, Path(out), run, comparison, _path(items)), run, writes=False)

    def diagnose(
        self,
        run: str | None = None,
        *,
        vectors: str | Path | None = None,
        fit: str | None = None,
        picture: str | Path | None = None,
    ) -> DiagnoseResult:
        """Measure how much of popularity item vectors hold."""
        return self._do(lambda context: diagnose(context, run, _path(vectors), fit, _path(picture)), run, writes=False)

    def audit(self, log: Log = None, *shown: Log, later: Log = None) -> AuditResult:
        """Measure any system's lists, or with no arguments those that were served, and keep the result in the lake."""
        if log is None and not shown and later is None:
            return cast(AuditResult, self._do(lambda context: dict(audit_served(context)))["audit"])
        with self._job(log, later, tables=shown) as (context, (events, afterwards, *tables)):
            return audit(context, events, tables, afterwards, keep=True)

    def simulate(self, folder: str | Path) -> SimulateResult:
        """Write a simulated log whose truth is known."""
        return self._do(lambda job: simulate(job.config, job.engines, job.terminal, Path(folder)), writes=False)

    def table(self, name: str, **equal: str) -> pa.Table:
        """Read one of the lake's tables, or its rows whose columns have the given values."""
        if name not in TABLES or self._lake.version(name) is None:
            found = [each for each in TABLES if self._lake.version(each) is not None]
            raise InputError(f"the lake has no table {name!r}; it has {', '.join(found) or 'none'}")
        return self._lake.read(name, None, **equal)

    def recommendations(self, run: str | None = None) -> pa.Table:
        """Read a run's lists, as ``user_id, rank, item_id, score``. By default, those of ``default_run``."""
        rows = self.table("recommendations", run_id=run or self.default_run())
        if not len(rows):
            raise InputError(f"run {run or self.default_run()} has no lists; `recommend` writes them")
        return rows.select(["user_id", "rank", "item_id", "score"]).sort_by(
            [("user_id", "ascending"), ("rank", "ascending")]
        )

    def recommender(self, run: str | None = None) -> "Recommender":
        """Load a run's model, for single requests. By default, that of ``default_run``."""
        from tailwise.recmodels.recommender import Recommender

        run = run or self.default_run()
        return Recommender(
            self._lake.model(runs.finished_run(self._lake, run, f"there is no finished run {run}")["run_id"])
        )

    def default_run(self) -> str:
        """Give the id of the current release's run, or with no releases, of the run with the newest lists."""
        if (run_id := live_run(self._lake)) is None:
            raise InputError(f"{self._lake.root} has no current model; run `tailwise publish` first")
        return run_id

    def _do(self, job: Callable[[Context], T], run: str | None = None, writes: bool = True) -> T:
        with self._job(run=run, writes=writes) as (context, _):
            return job(context)

    @contextmanager
    def _job(
        self,
        *logs: Log,
        shown: Sequence[Log] = (),
        tables: Sequence[Log] = (),
        run: str | None = None,
        writes: bool = True,
    ) -> Iterator[tuple[Context, list[Any]]]:
        """Give a job its context, and a path for each log, of events or of what was shown, and each other table."""
        keys = given_by(self._preset, self._file, self._settings)
        config = load_config(base=merged(runs.stored_config(self._lake, run) or {}, keys))
        spark = self._spark or spark_of(*logs, *shown, *tables)
        with opened(config, self._lake, Progress(), writes, spark, False, keys) as context, ExitStack() as stack:
            own = self._lake.scratch if writes else Path(tempfile.gettempdir())
            shared = path_of(config.spark.scratch) if config.spark.scratch else own
            stack.callback(remove_folder, folder := shared / f"frames-{uuid.uuid4().hex}")
            kinds = (logs, config.input), (shown, ImpressionInput.of(config.input)), (tables, None)
            given = [(log, roles) for some, roles in kinds for log in some]
            yield (
                context,
                [None if log is None else staged(log, folder / str(n), roles) for n, (log, roles) in enumerate(given)],
            )


def _path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)
