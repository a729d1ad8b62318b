"""Catalogues as people save them. Each is read rightly, or refused with its cause."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tailwise
from tailwise.jobs.config import load_config
from tailwise.jobs.preparation.attributes import merged
from tailwise.jobs.serving.asking import read_ids
from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.numbers import as_numbers
from tailwise.recmodels.policy.stock import in_stock

AWKWARD = Path(__file__).with_name("awkward")
ITEMS = pd.DataFrame({"item_id": range(101, 141), "genre": np.repeat(["folk", "jazz", "rock", "soul"], 10)})
LOGGED = list(map(str, ITEMS.item_id))


class Read:
    def __init__(self, source, logged=(), before=None, **settings):
        source = AWKWARD / source if isinstance(source, str) else source
        config, logged = load_config(settings={"items": settings}), pa.array(logged, pa.string())
        self.items, read = merged(before.items if before else Attributes(), source, "item", config, logged)
        self.key, self.notes = read.key, "\n".join(read.notes)
        self.kinds = {name: column.kind for name, column in self.items.columns.items()}

    def __getitem__(self, name):
        return dict(zip(self.items.ids.to_pylist(), self.items.columns[name].lists.to_pylist(), strict=True))


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return saved


@pytest.mark.parametrize(("logged", "settings"), [((), {}), ((), {"id": "Handle"}), (["oak-stool"], {})])
def test_a_shopify_product_keeps_the_values_of_all_its_rows(logged, settings):
    read = Read("shopify.csv", logged, **settings)
    assert read.items.titles() == {"oak-stool": "Oak Stool", "wool-rug": "Wool Rug"}
    assert [read[name]["oak-stool"] for name in ("Vendor", "Tags", "Variant Price", "Option1 Value")] == [
        *(["Northwood"], ["seat", "wood"], ["40", "46"], ["Low", "High"])
    ]


def test_where_the_log_has_skus_each_shopify_variant_gets_its_products_values():
    read = Read("shopify.csv", ["ST-1", "ST-2", "RG-1"])
    assert (read.key, read.items.titles()) == (
        "Variant SKU",
        {"RG-1": "Wool Rug", "ST-1": "Oak Stool", "ST-2": "Oak Stool"},
    )
    assert (read["Variant Price"]["ST-2"], read["Tags"]["ST-2"]) == (["46"], ["seat", "wood"])
    assert "1 rows have no Variant SKU" in read.notes


def test_a_product_is_in_stock_if_any_variant_is_but_a_later_row_of_news_wins(saved):
    variants = Read(saved("Handle,Variant SKU,Variant Inventory Qty\na,a1,3\na,a2,0\nb,b1,0\n"))
    news = Read(saved("sku,stock\na,3\na,0\nb,0\nb,\nb,2\n"))
    assert in_stock(variants.items, "Variant Inventory Qty").tolist() == [True, False]
    assert in_stock(news.items, "stock").tolist() == [False, True]
    assert "rules.available=Variant Inventory Qty" in variants.notes
    assert "2 ids differ in stock, where the last counts" in news.notes


def test_several_rows_of_an_item_are_merged(saved):
    assert Read("exploded.csv")["genre"] == {"101": ["folk", "rock"], "102": ["jazz", "rock"]}
    long = Read("long.csv")
    assert {name: long[name]["101"] for name in long.kinds} == {
        "categoryid": ["12"],
        "available": ["1"],
        "colour": ["red"],
    }
    later = Read(
        saved("timestamp,itemid,property,value\n9,101,available,0\n5,101,available,1\n5,102,colour,tan\n"), (), long
    )
    assert (later["available"], later["colour"]) == ({"101": ["0"], "102": ["0"]}, {"101": ["red"], "102": ["tan"]})


def test_ids_are_spelt_as_the_log_spells_them():
    assert Read("float_ids.csv", LOGGED).items.ids.to_pylist() == LOGGED
    padded = [f"00{each}" for each in LOGGED]
    read = Read(ITEMS, padded)
    assert read.items.ids.to_pylist() == padded
    assert "'101' as '00101'" in read.notes
    twins = pd.DataFrame({"sku": ["7", "007", "a1"], "brand": ["x", "y", "z"]})
    assert Read(twins, ["007", "A1"])["brand"] == {"007": ["y"], "7": ["x"], "A1": ["z"]}


def test_a_poor_match_is_refused_with_both_spellings_but_a_few_new_items_are_not():
    other, good = ITEMS.assign(item_id="SKU-" + ITEMS.item_id.astype(str)), Read(ITEMS, LOGGED)
    for before in (None, good):
        with pytest.raises(tailwise.InputError, match=r"only 0 of the 40 item ids.*'SKU-101'.*the log has '101'"):
            Read(other, LOGGED, before)
    assert len(Read(other[:5], LOGGED, good).items) == 45


def test_the_column_of_ids_is_the_one_that_matches_and_a_doubt_is_a_question():
    assert [Read("woocommerce.csv", logged).key for logged in ((), ["101", "103"], ["MUG-1"])] == ["ID", "ID", "SKU"]
    assert Read("woocommerce.csv")["Categories"]["101"] == ["Kitchen", "Kitchen > Cups"]
    assert Read(ITEMS.rename(columns={"item_id": "code"}), LOGGED).key == "code"
    assert Read(ITEMS.assign(sku="x" + ITEMS.item_id.astype(str)), LOGGED).key == "item_id"
    with pytest.raises(tailwise.InputError, match=r"item_id and sku both look like the item.*items\.id"):
        Read(ITEMS.assign(sku=ITEMS.item_id[::-1].to_numpy()), LOGGED)


def test_lists_are_read_as_programs_print_them(saved):
    read = Read("pandas_lists.csv")
    assert read.kinds == {"title": "text", "genres": "tags", "countries": "tags", "embedding": "vector"}
    assert read["countries"] == {"101": ["DE", "FR"], "102": ["FR"], "103": []}
    assert read["embedding"]["102"] == pytest.approx([0.9, -0.1, 0.25])
    printed = Read(saved("sku\ta\tb\tc\n1\t['x y' \"it's\"]\t{x,\"y z\"}\t'x', 'y z'\n"))
    assert [printed[name]["1"] for name in "abc"] == [["x y", "it's"], ["x", "y z"], ["x", "y z"]]
    with pytest.raises(tailwise.InputError, match="cut short"):
        Read(saved("sku,v\n1,[0.1 0.2 ... 0.4]\n"))


def test_any_column_that_pandas_makes_is_read():
    n = np.arange(40)
    odd = {
        "band": pd.cut(n, [-1, 9, 99]),
        "size": [38, "M"] * 20,
        "month": pd.period_range("2024-01", periods=40, freq="M"),
        "lead": pd.to_timedelta(n, "D"),
        "sets": [{"a"}, frozenset("b")] * 20,
        "mixed": [["a", 1], "b", None, ("c",)] * 10,
        "arrays": [np.array(["a", "b"]), "c"] * 20,
        "sparse": pd.arrays.SparseArray(n % 2),
        "complex": n + 1j,
        "objects": [{"a": 1}, {"a": "x"}] * 20,
        "nothing": None,
    }
    read = Read(ITEMS.assign(**odd))
    assert (read.kinds["band"], read["band"]["101"], read["size"]["101"]) == ("category", ["(-1, 9]"], ["38"])
    assert [read[name]["101"] for name in ("month", "sets", "mixed", "arrays")] == [
        ["2024-01"],
        ["a"],
        ["a", "1"],
        ["a", "b"],
    ]
    assert read.kinds.keys() >= odd.keys() - {"objects"}
    assert Read(ITEMS.set_index("item_id")).items.ids.to_pylist() == LOGGED
    with pytest.raises(tailwise.InputError, match="index has the ids"):
        Read(ITEMS.set_index("item_id").rename_axis(None))


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["$5", "$1,299"], [5, 1299]),
        (["950", "1,299"], [950, 1299]),
        (["2,5", "1,299"], [2.5, 1.299]),
        (["5 €", "1.299 €"], [5, 1299]),
        (["$3.5", "$1.299", "2.125"], [3.5, 1.299, 2.125]),
        (["7", "1.299", "0,125"], [7, 1299, 0.125]),
        (
            ["25.00 USD", "EUR 1,299.50", "US$5", "Rs. 1,29,999", "CHF 1'299.00", "-$4", "($5.25)"],
            [25, 1299.5, 5, 129999, 1299, -4, -5.25],
        ),
        (["R$ 1.299,90", "12,50 zł", "kr 99,-", "1 299 руб.", "1200円"], [1299.9, 12.5, 99, 1299, 1200]),
        (["ABC123", "12 kg", "A1", "try"], [np.nan] * 4),
    ],
)
def test_prices_are_numbers_in_any_spelling(texts, numbers):
    np.testing.assert_array_equal(as_numbers(pa.array(texts)), numbers)


def test_a_column_of_prices_is_of_numbers():
    read = Read("prices.csv")
    assert read.kinds["price"] == Read("merchant_quote.tsv").kinds["price"] == "number"
    numbers = as_numbers(read.items.columns["price"].lists.flatten())
    assert numbers.min() == 1
    assert 1299 in numbers


def test_text_and_tags_are_told_apart(saved):
    recbole = Read("recbole.item")
    assert (recbole.items.titles()["1"], recbole["genre:token_seq"]["1"]) == ("First Light", ["Drama", "War"])
    assert recbole.kinds["title:token_seq"] == "text"
    assert Read("comma_genre.csv")["genre"]["101"] == ["Drama", "War"]
    assert Read("pipes_in_title.csv").items.titles()["101"] == "Stone mug | Northwood"
    assert Read(saved('sku,brand\n1,"Acme, Inc."\n2,"Loom, Inc."\n3,Oak\n')).kinds == {"brand": "category"}
    personalize = Read(saved("ITEM_ID,GENRES,CREATION_TIMESTAMP,PRICE\n1,Drama|War,1570003267,9.5\n"))
    assert (personalize["GENRES"]["1"], personalize.kinds["PRICE"]) == (["Drama", "War"], "number")


def test_an_update_finds_its_columns_and_can_give_an_item_several_values():
    before = Read(ITEMS.assign(in_stock=True, region="FR"))
    after = Read(
        pd.DataFrame({"item_id": [101, 102], "In_Stock": [False, True], "region": ["FR|US", "DE"]}), (), before
    )
    assert after.kinds.keys() == before.kinds.keys()
    assert (after["in_stock"]["101"], after["region"]["101"], after["region"]["103"]) == (
        ["false"],
        ["FR", "US"],
        ["FR"],
    )


def test_nested_json_is_read_and_what_cannot_be_is_named():
    amazon = Read("amazon2023.jsonl")
    assert (amazon.key, amazon.kinds["description"], amazon["details.Brand"]["B000000102"]) == (
        "parent_asin",
        "text",
        ["Loomery"],
    )
    assert "column images" in amazon.notes
    assert Read("nested_categories.jsonl")["categories"]["B000000102"] == ["Home", "Camping"]


@pytest.mark.parametrize(
    ("name", "settings", "key", "title"),
    [
        ("movies.dat", {"names": ["movie_id", "title", "genres"]}, "3", "Long Road, The (1999)"),
        ("headerless.item", {"names": ["movie_id", "title"]}, "2", "Harbour (2003)"),
        ("merchant_quote.tsv", {}, "101", '"Aurora" desk lamp'),
        ("merchant_quote.tsv", {}, "102", 'Shelf 24" wide'),
        ("title_row.csv", {}, "101", "Stone mug"),
        ("sep_line.csv", {}, "101", "Stone mug"),
        ("merchant.xml", {}, "101", "Desk lamp, brass"),
    ],
)
def test_a_catalogue_can_have_any_form_of_a_log(name, settings, key, title):
    assert Read(name, **settings).items.titles()[key] == title


def test_cells_may_hold_line_breaks_and_markup_and_be_separated_by_a_control_character(saved):
    read = Read(saved('Handle,Title,Body (HTML)\na,Mug,"<p>For tea,\n\n<b>hot</b></p>"\nb,"A ""tin"" cup",\n'))
    assert (read["Body (HTML)"]["a"], read.items.titles()["b"]) == (["For tea, hot"], 'A "tin" cup')
    assert Read(saved('sku,title\n1,"A \\"tin\\", cup"\n')).items.titles() == {"1": 'A "tin", cup'}
    assert Read(saved('sku,title\n1,"Mug\n"\n,\n')).items.titles() == {"1": "Mug"}
    assert Read(saved("sku\x01title\n1\x01Mug, tall\n")).items.titles() == {"1": "Mug, tall"}


def test_a_missing_header_a_row_of_totals_and_a_charge_are_noticed(saved):
    with pytest.raises(tailwise.InputError, match=r"no header.*items\.names"):
        Read("headerless.item")
    read = Read(saved("sku,title,price\n1,Mug,4\n2,Postage,5\nTotal,,9\n"))
    assert read.items.ids.to_pylist() == ["1", "2"]
    assert "the last row, 'Total'" in read.notes
    assert "charges, not goods: 2" in read.notes
    assert len(Read(saved("sku,price\n1,4\nTotal,9\n"), ["1", "Total"]).items) == 2


def test_typing_slips_are_mended_or_named(saved):
    rows = "-,,EUR\n1,Mu\u0308ller,１２．５\n2,Müller,#DIV/0!\n3,MÜLLER.,about 5\n4,Oak\xa0Co,7\n"
    read = Read(saved(f"sku,brand,price\n{rows}"))
    assert read["brand"] == {"1": ["Müller"], "2": ["Müller"], "3": ["MÜLLER."], "4": ["Oak Co"]}
    np.testing.assert_array_equal(as_numbers(read.items.columns["price"].lists.flatten()), [12.5, np.nan, 7])
    assert "brand holds both 'Müller' and 'MÜLLER.'" in read.notes
    assert "price holds values that are no numbers, such as 'about 5'" in read.notes


def test_a_list_of_ids_is_lines_or_a_tables_column(saved, tmp_path):
    pd.DataFrame({"item_id": [7.0, 8.0]}).to_parquet(tmp_path / "ids.parquet")
    files = saved("\ufeff 7\r\n\r\n8", "a.txt"), saved("sku\n7\n8\n", "b.csv"), saved(gzip.compress(b"7\n8\n"), "c.gz")
    for file in (*files, saved('title;item_id\n"a;b";7\nc;8\n', "d.csv"), tmp_path / "ids.parquet"):
        assert read_ids("--file", str(file)) == ["7", "8"]
    assert read_ids("--file", str(saved("mug, tall\ntin cup\n"))) == ["mug, tall", "tin cup"]
    assert read_ids("--file", str(saved(""))) == []
