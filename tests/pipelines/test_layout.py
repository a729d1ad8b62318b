import gzip
from contextlib import suppress

import hypothesis
import pytest
from hypothesis import strategies as st

from tailwise.pipelines.errors import InputError
from tailwise.pipelines.logs.files import find_log
from tailwise.pipelines.logs.layout import find_layout
from tailwise.pipelines.logs.text import copy_plain
from tailwise.pipelines.settings import InputSettings


def layout_of(folder, text, **settings):
    (folder / "log.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    settings = InputSettings(**settings)
    return find_layout(find_log(str(folder), settings), settings)


@pytest.mark.parametrize(
    ("text", "separator", "roles"),
    [
        ("1 2\n", " ", "user item"),
        ("a,b,4.5\n", ",", "user item rating"),
        ("a;b;4,5\n", ";", "user item rating"),
        ("a\tb c,d\t1700000000\n", "\t", "user item time"),
        ("1,2,2024-01-01 10:00:00\n", ",", "user item time"),
        ("1::2::5::978300760\n", "::", "user item rating time"),
        ('"a;b",c\n', ",", "user item"),
        ("o'neil,d'arc\n", ",", "user item"),
        ("Timestamp,movieId,userId\n", ",", "time item user"),
        ("user_id:token\titem_id:token\trating:float\n", "\t", "user item rating"),
        ('\ufeff"User ID", "Product ID",clicked\r\n', ",", "user item label"),
    ],
)
def test_separators_and_columns_are_recognised(tmp_path, text, separator, roles):
    layout = layout_of(tmp_path, text)
    assert layout.separator == separator
    assert sorted(layout.roles, key=layout.roles.get) == roles.split()


@pytest.mark.parametrize("above", ["User item export", "Orders;;\n;;\nMade on;2025-01-01;", "sep=;", "# orders"])
def test_lines_above_the_header_are_no_rows(tmp_path, above):
    for header, settings in (("user;item;time", {}), ("who;what;time", {"user": "who", "item": "what"})):
        layout = layout_of(tmp_path, f"{above}\n{header}\n1;2;3\n", **settings)
        assert (layout.roles, layout.headers) == ({"user": 0, "item": 1, "time": 2}, {*above.split("\n"), header})
        assert f"lines skipped above the header: {len(above.splitlines())}" in str(layout)


def test_the_config_maps_other_columns(tmp_path):
    assert layout_of(tmp_path, "user,who,what\n", user="who", item="what").roles == {"user": 1, "item": 2}
    assert layout_of(tmp_path, "1,2,3,4,5\n", user=5, item=1, label=2).roles == {"user": 4, "item": 0, "label": 1}
    assert layout_of(tmp_path, "1,2,3\n", time=3).roles == {"user": 0, "item": 1, "time": 2}


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "is empty"),
        ("user,thing\n", {}, "input.item=NAME"),
        ("user,item,sku\n", {}, "item and sku both"),
        ("user,item\n", {"time": "when"}, "input.time is 'when'"),
        ("kunde,artikel\n1,2\n", {}, "looks like a header"),
        ("1,2,3,4,5\n", {}, "there are 5"),
        ("1,2\n", {"user": 3}, "from 1 to 2"),
        ("1/2\n", {}, "input.separator"),
        ("user,item\n".encode("utf-16"), {}, "UTF-8"),
        ("user,item\nZoë,1\n".encode("cp1252"), {}, r"not UTF-8 text.*Zo.*input\.encoding"),
        ("user,item,time\na,b,1700000000\na,", {}, "cut short"),
        ("user,item,time\n" + "a,b,1700000000\n" * 3 + "a,b,17000", {}, "cut short"),
        ('{"user": 1, "item": 2}\n{"user": 1, "it', {"format": "json"}, "cut short"),
        ("user,item\na,b\na," + "b" * 50 + "\n", {"max_line_length": 50}, r"raise input\.max_line_length"),
        ("[1, 2]\n", {"format": "json"}, "one object on each line"),
        ("user,item\n", {"format": "parquet"}, "log.txt"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        layout_of(tmp_path, text, **settings)


def test_files_whose_columns_differ_are_refused(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"item,user\n"))
    with pytest.raises(InputError, match="columns differ"):
        layout_of(tmp_path, "user,item\n")


def test_a_path_is_a_file_a_folder_or_a_glob(tmp_path):
    for name in ("b.csv", "a[1].csv", "day/c.csv", "_SUCCESS", ".hidden/d.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def names(path):
        log = find_log(str(tmp_path / path), InputSettings())
        return [str(file.relative_to(log.root)) for file in log.files]

    assert names(".") == ["a[1].csv", "b.csv", "day/c.csv"]
    assert names("a[1].csv") == ["a[1].csv"]
    assert names("d*/*.csv") == ["day/c.csv"]
    with pytest.raises(InputError, match="matches no file"):
        names("absent.csv")


PIECES = [
    *",;|\t \"'\\\r\n\n\n{}[]:=.\0\ufeff\x1a\x1f",
    "::",
    "user",
    "item",
    "time",
    "1",
    "1700000000",
    '{"user":1,"item":',
]


@hypothesis.settings(max_examples=300, deadline=None, derandomize=True)
@hypothesis.given(
    st.lists(st.sampled_from([piece.encode() for piece in PIECES]) | st.binary(max_size=2), max_size=40).map(b"".join),
    st.fixed_dictionaries(
        {},
        optional={
            "format": st.sampled_from(["json", "parquet", "orc", "arrow"]),
            "encoding": st.sampled_from(["utf-16", "cp1252"]),
            "separator": st.sampled_from([",", " ", '"', "::", "\\"]),
            "list_separator": st.sampled_from([",", " "]),
            "header": st.booleans(),
            "multiline": st.booleans(),
            "user": st.integers(0, 3),
            "time": st.sampled_from([False, 3, "time"]),
            "damage": st.just("reject"),
        },
    ),
)
def test_any_bytes_give_a_layout_and_a_copy_of_all_lines_or_a_refusal(tmp_path_factory, data, options):
    folder = tmp_path_factory.mktemp("any")
    with suppress(InputError):
        layout, options = layout_of(folder, data, **options), InputSettings(**options)
        assert {"user", "item"} <= layout.columns.keys()
        assert len(set(layout.roles.values())) == len(layout.roles)
        continued = copy_plain(folder / "log.txt", folder / "copy", options, layout.separator)
        assert (folder / "copy").read_bytes().count(b"\n") + continued == layout.lines
