"""The public logs, and the cut in time that hides their last tenth. This imports nothing of Tailwise."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd


@dataclass(frozen=True)
class Log:
    path: str
    """Below the folder of data sets."""
    columns: tuple[str | int, ...]
    """The user, the item and the time, by name or by number. A fourth orders the events of one date."""
    separator: str = ","
    sessions: bool = False
    """Its users never return, so those who begin after a cut are judged on the second half of their events."""
    unit: str = "s"
    """Of times that are numbers."""
    days: int | None = None
    """Events after so many days are strays, and are left out."""
    hours: int | None = None
    """Its items turn over so fast that only so many hours after a cut are judged."""

    def read(self, data: Path) -> pd.DataFrame:
        """The columns ``user``, ``item`` and ``time``, oldest first. Rows with no user are left out."""
        header = 0 if isinstance(self.columns[0], str) else None
        if self.path.endswith(".parquet"):
            raw = pd.read_parquet(data / self.path, columns=list(self.columns)).astype(str)
        else:
            raw = pd.read_csv(data / self.path, sep=self.separator, header=header, dtype=str)
        user, item, time, *order = (raw[column] for column in self.columns)
        numbers = time.str.isdigit().all()
        moments = pd.to_datetime(time.astype("int64"), unit=self.unit) if numbers else pd.to_datetime(time)
        for milliseconds in order:
            moments += pd.to_timedelta(milliseconds.astype("int64"), unit="ms")
        events = pd.DataFrame({"user": user, "item": item, "time": moments}).dropna().drop_duplicates()
        if self.days:
            events = events[events.time < events.time.min() + pd.Timedelta(days=self.days)]
        return events.sort_values("time", kind="stable", ignore_index=True)

    def cut(self, events: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The events that a recommender is given, and the later ones of the same users, on which it is judged."""
        start = events.time.iloc[len(events) * 9 // 10]
        later = events.time >= start
        if self.sessions:
            by_user = events.groupby("user").time
            later &= by_user.cumcount() >= (by_user.transform("size") + 1) // 2
        given, hidden = events[~later], events[later]
        if self.hours:
            hidden = hidden[hidden.time < start + pd.Timedelta(hours=self.hours)]
        return given, hidden[hidden.user.isin(given.user)]


LOGS = {
    "diginetica": Log(
        "formats/diginetica_sample_train-item-views.csv", ("session_id", "item_id", "eventdate", "timeframe"), ";", True
    ),
    "u.data": Log("ml-100k/u.data", (0, 1, 3), "\t"),
    "digital-music": Log("digital-music/rating.txt", (0, 1, 3)),
    "ml-latest-small": Log("formats/ml-latest-small_ratings.csv", ("userId", "movieId", "timestamp")),
    "online-retail": Log("online-retail/online_retail.csv.gz", ("CustomerID", "StockCode", "InvoiceDate")),
    "complete-journey": Log(
        "complete-journey/transactions.csv.gz", ("household_id", "product_id", "transaction_timestamp")
    ),
    "ml-1m-timed": Log("ml-1m-timed/ratings.parquet", ("user_id", "item_id", "timestamp")),
    "globo": Log(
        "globo/clicks.parquet", ("user_id", "click_article_id", "click_timestamp"), unit="ms", days=16, hours=12
    ),
}
