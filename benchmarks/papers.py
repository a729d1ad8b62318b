"""The papers' tables as Tailwise runs them: data sets, cells, and the published figures."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product


@dataclass(frozen=True)
class Data:
    path: str
    """Below the folder of data sets."""
    preset: str
    settings: tuple[str, ...] = ()
    only_backbone: str | None = None


@dataclass(frozen=True)
class Cell:
    data: str
    backbone: str
    method: str
    settings: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.data}/{self.backbone}/{self.method}"


@dataclass(frozen=True)
class Table:
    data: dict[str, Data]
    backbones: dict[str, tuple[str, ...]]
    methods: dict[str, tuple[str, ...]]
    """Each with the settings that it needs beyond its name. The paper's come first, in its order."""
    figures: dict[str, tuple[str, str, str, int | None]]
    """Candidates, weighting, metric and k. The first is the one that ``published`` gives."""
    seeds: int
    published: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """For ``data/backbone``, a figure per method of the paper."""

    def cells(self) -> Iterator[Cell]:
        for data, backbone, method in product(self.data, self.backbones, self.methods):
            if self.data[data].only_backbone not in (None, backbone):
                continue
            settings = (f"model.backbone={backbone}", *self.backbones[backbone], f"model.method={method}")
            yield Cell(data, backbone, method, (*self.data[data].settings, *settings, *self.methods[method]))

    def paper(self, cell: Cell) -> float | None:
        published = self.published.get(f"{cell.data.removesuffix('-long')}/{cell.backbone}", ())
        return dict(zip(self.methods, published, strict=False)).get(cell.method)


_OWN_SPLIT = "evaluate.ks=[20]", "split.kind=per_item", "train.patience=8", "train.decay_patience=4"
_TEN_CORE = "filter.min_user_events=10", "filter.min_item_events=10"
_AUTHORS_MACR = ("model.macr.alpha=0.001",)
_OWN_WEIGHTS = ("model.weighting=none",)

# Xv et al. 2022, Table 2. The IPS exponents are those of the authors' logs for IID. Larger batches than their 512
# are for speed.
PID_IID = Table(
    data={
        "ml-100k": Data("ml-100k-paper-split", "iid-mf-ml-100k", ("evaluate.ks=[20]",)),
        "music": Data(
            "digital-music/rating.txt",
            "iid-mf-ml-100k",
            (*_OWN_SPLIT, "propensity.ips_exponent=0.5", "train.batch_size=2048"),
        ),
        "epinions": Data(
            "epinions/epinions.txt",
            "iid-mf-ml-100k",
            (
                *_OWN_SPLIT,
                *_TEN_CORE,
                "propensity.ips_exponent=0.4",
                "train.batch_size=4096",
                "train.validation_share=0.25",
            ),
        ),
    },
    backbones={"mf": (), "lightgcn": ("train.batch_size=2048",)},
    methods=dict.fromkeys(("none", "ips", "ips_c", "ips_cn", "cause", "dice"), _OWN_WEIGHTS)
    | {"pid": (), "iid": (), "penalty": _OWN_WEIGHTS, "ips_cn+penalty": ("model.method=penalty",)},
    figures={
        "Recall@20": ("full", "none", "recall", 20),
        "HR@20": ("full", "none", "hit_rate", 20),
        "NDCG@20": ("full", "none", "ndcg", 20),
        "PRU": ("full", "none", "pru", None),
    },
    seeds=3,
    published={
        "ml-100k/mf": (0.1011, 0.0964, 0.1149, 0.1213, 0.0950, 0.1114, 0.1231, 0.1343),
        "music/mf": (0.0736, 0.0578, 0.0583, 0.0823, 0.0151, 0.0576, 0.0864, 0.0918),
        "epinions/mf": (0.0146, 0.0086, 0.0115, 0.0198, 0.0066, 0.0179, 0.0203, 0.0227),
        "ml-100k/lightgcn": (0.0957, 0.0235, 0.1010, 0.1000, 0.0387, 0.1128, 0.0818, 0.1016),
        "music/lightgcn": (0.0090, 0.0082, 0.0105, 0.0089, 0.0056, 0.0099, 0.0077, 0.0167),
        "epinions/lightgcn": (0.0034, 0.0032, 0.0031, 0.0027, 0.0032, 0.0030, 0.0034, 0.0034),
    },
)

_CONVERGED = "model.dropout=0.5", "model.dcr.gamma=0.5", "train.learning_rate=0.001", "train.batch_size=128"
_CONVERGED += "train.epochs=500", "train.patience=40", "train.decay_patience=null"

# The DCR paper's Table 2. `games-long` has the paper's own settings. `bpr` is the base with that loss.
DCR = Table(
    data={
        "ml-1m": Data("ml-1m/ml-1m.txt", "dcr-sasrec-ml-1m"),
        "games": Data("video-games/Video.txt", "dcr-sasrec-games"),
        "games-long": Data("video-games/Video.txt", "dcr-sasrec-games", _CONVERGED, "sasrec"),
        "steam": Data("steam/Steam.txt", "dcr-sasrec-games"),
    },
    backbones={"sasrec": (), "gru4rec": (), "nextitnet": ("model.blocks=4",)},
    methods={"none": (), "bpr": ("model.method=none", "model.loss=bpr")}
    | dict.fromkeys(("biastower", "ipw_bce", "ipw_bpr", "dice", "pd"), ())
    | {"macr": ("model.macr.alpha=1",)}
    | dict.fromkeys(("dcr_var0", "dcr_var1", "dcr_var2", "dcr", "penalty"), ()),
    figures={
        "Weighted NDCG@10": ("sampled", "ipw", "ndcg", 10),
        "Weighted HR@10": ("sampled", "ipw", "hit_rate", 10),
        "Plain NDCG@10": ("sampled", "none", "ndcg", 10),
    },
    seeds=1,
    published={
        "ml-1m/sasrec": (.3732, .3704, .3993, .3931, .3946, .3858, .3842, .4077, .4137, .4171, .4325, .4438),
        "games/sasrec": (.2962, .3088, .3054, .2971, .3175, .2968, .3145, .2954, .3022, .3081, .3174, .3217),
        "steam/sasrec": (.1989, .1927, .2133, .2023, .2138, .2369, .2142, .2216, .2297, .2402, .2441, .2556),
        "ml-1m/gru4rec": (.3586, .3565, .3783, .3749, .3797, .3738, .3763, .3878, .4043, .4078, .4190, .4346),
        "games/gru4rec": (.2315, .2529, .2289, .2292, .2597, .2413, .2533, .2389, .2264, .2448, .2575, .2636),
        "steam/gru4rec": (.1640, .1637, .1661, .1554, .1784, .2099, .1779, .1769, .1918, .2057, .2078, .2210),
        "ml-1m/nextitnet": (.3560, .3469, .3778, .3673, .3748, .3739, .3637, .3855, .3641, .3922, .3953, .4124),
        "games/nextitnet": (.2413, .2580, .2498, .2306, .2682, .2440, .2697, .2421, .2496, .2684, .2828, .2896),
        "steam/nextitnet": (.1686, .1625, .1743, .1618, .1759, .2047, .1792, .1795, .1877, .2067, .2064, .2162),
    },
)  # fmt: skip

COAT = Table(
    data={"coat": Data("coat", "mf-coat")},
    backbones={"mf": ()},
    methods=dict.fromkeys(("none", "ipw_bce", "macr", "dice", "dcr", "pid", "iid", "penalty"), ())
    | {"macr": _AUTHORS_MACR}
    | dict.fromkeys(("most_popular", "least_popular"), ()),
    figures={
        "Recall@20": ("full", "none", "recall", 20),
        "NDCG@20": ("full", "none", "ndcg", 20),
        "Average popularity": ("full", "none", "average_popularity", 20),
    },
    seeds=5,
)

_PAPERS = "model.windows=last", "model.normalise_weights=false", "train.catalogue=all", "train.guard=null"
_PAPERS += ("evaluate.new_users=false",)
_DCR_PROTOCOL = *_PAPERS, "split.kind=leave_one_out", "train.select.candidates=sampled"
_LONG_HISTORIES = "model.max_len=200", "model.dropout=0.2", "model.negatives=256", "train.batch_size=64"
_LONGER = "model.temperature=0.07", "train.epochs=70", "train.patience=15", "train.decay_patience=6"
_PID_IID_PROTOCOL = *_PAPERS, "split.kind=files", "evaluate.validation_in_history=false", "evaluate.average=pid_iid"

# Our presets under each paper's protocol. `none` is the same model without the penalty.
RECOMMENDED = Table(
    data={
        "ml-1m": Data("ml-1m/ml-1m.txt", "recommended", (*_DCR_PROTOCOL, *_LONG_HISTORIES, *_LONGER), "hstu"),
        "games": Data("video-games/Video.txt", "recommended", (*_DCR_PROTOCOL, "train.validation_share=0.25"), "hstu"),
        "ml-100k": Data(
            "ml-100k-paper-split",
            "recommended-unordered",
            (*_PID_IID_PROTOCOL, "model.weighting=ips", "train.select.metric=recall", "train.select.k=20"),
            "lightgcn",
        ),
    },
    backbones={"hstu": (), "lightgcn": ()},
    methods={"none": (), "penalty": ()},
    figures={
        "Weighted NDCG@10, sampled": ("sampled", "ipw", "ndcg", 10),
        "Plain NDCG@10, sampled": ("sampled", "none", "ndcg", 10),
        "Plain NDCG@10, full": ("full", "none", "ndcg", 10),
        "Recall@20, full": ("full", "none", "recall", 20),
    },
    seeds=1,
)

TABLES = {"pid-iid": PID_IID, "dcr": DCR, "coat": COAT, "recommended": RECOMMENDED}
