import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.sparse import csr_matrix

from tailwise.jobs.analysis.diagnose import diagnose
from tailwise.jobs.analysis.diagnosis.classics import CLASSICS, eals_tables
from tailwise.jobs.analysis.diagnosis.measures import measure
from tailwise.jobs.analysis.diagnosis.vectors import read_vectors
from tailwise.pipelines.errors import InputError
from tests.recmodels import toys

TRAIN = toys.tastes(())[0].items.distinct()
TAKEN = csr_matrix((np.ones(len(TRAIN.values)), TRAIN.values, TRAIN.offsets))
POPULARITY = pa.table({"item_id": ["7", "007"], "count": [5, 3]})


def test_measures_by_hand():
    counts = np.arange(40.0)
    valley, ripple = (counts - 19.5) ** 2, np.tile([1.0, -1, -1, 1], 10)  # both symmetric, so uncorrelated
    found = measure(np.column_stack((counts, -(counts**3), valley, ripple)), counts)
    assert (found["separating"], found["correlated"]) == (0.5, 0.5)
    assert (found["mean_correlation"], found["r_squared"]) == pytest.approx((0.5, 1))
    assert measure(np.column_stack((valley, ripple)), counts)["r_squared"] == pytest.approx(0, abs=1e-9)
    assert measure(np.column_stack((counts, counts**2, counts**3, -counts)), counts)["positive"] == 0.75


def test_noise_is_at_chance():
    rng = np.random.default_rng(0)
    found = measure(rng.normal(size=(4000, 400)), rng.integers(1000, size=4000).astype(float))
    assert (found["separating"], found["correlated"]) == pytest.approx((0.05, 0.05), abs=0.03)
    assert found["r_squared"] == pytest.approx(found["chance_r_squared"], abs=0.02)


@pytest.mark.parametrize("name", CLASSICS)
def test_classic_models_put_items_of_one_taste_together(name):
    vectors = CLASSICS[name](TAKEN, 6, 0)[:40]
    alike = np.corrcoef(vectors - vectors.mean(0)) - 2 * np.eye(40)
    assert np.mean(alike.argmax(1) % 4 == np.arange(40) % 4) > 0.7  # chance is 0.23


def test_eals_ends_where_its_loss_has_no_gradient():
    p, q = eals_tables(TAKEN, 2, 0, sweeps=600)
    taken = TAKEN.toarray()
    missing = 10 * taken.sum(0) ** 0.75 / (taken.sum(0) ** 0.75).sum()
    errors = np.where(taken, 1, missing) * (p @ q.T - taken)
    assert np.abs(np.vstack((errors @ q + 0.01 * p, errors.T @ p + 0.01 * q))).max() < 0.01
    assert np.abs(p @ q.T).max() > 0.5


def test_a_users_vectors_are_columns_or_lists(tmp_path):
    (tmp_path / "v.csv").write_bytes("\ufeff,item_id,x,y\r\n0,007,1,2\r\n1,7,3,4\r\n2,new,5,6\r\n".encode())
    pq.write_table(pa.table({"item_id": ["007", "7", "new"], "v": [[1, 2], [3, 4], [5, 6]]}), tmp_path / "v.parquet")
    for name in ("v.csv", "v.parquet"):
        vectors, counts = read_vectors(tmp_path / name, lambda: POPULARITY)
        assert (vectors.tolist(), counts.tolist()) == ([[1, 2], [3, 4], [5, 6]], [3, 5, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;x\n1;2\n", "needs item_id"),
        ("item_id,x\n7,1\n7,2\n", "repeated"),
        ("item_id,title\n7,Alien\n", "column title"),
        ("item_id,x\n7,1\n8,\n", "column x"),
        ("item_id,x\n8,1\n", "no item_id in"),
        ("", "cannot read"),
    ],
)
def test_bad_vectors_say_why(tmp_path, text, message):
    (tmp_path / "v.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_vectors(tmp_path / "v.csv", lambda: POPULARITY)


def test_vectors_with_counts_need_no_lake_and_a_constant_column_is_no_direction(context_of, tmp_path):
    (tmp_path / "v.csv").write_text("item_id,count,x,zero\n" + "".join(f"{n},{n},{-n},0\n" for n in range(30)))
    found = diagnose(context_of(tmp_path / "absent"), vectors=tmp_path / "v.csv")["vectors"]["given"]
    assert (found["directions"], found["separating"], found["positive"]) == (1, 1, 0)
