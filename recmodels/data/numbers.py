"""Numbers and prices, as people of any country write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.recmodels.data.ragged import Floats

NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?$"
_CODES = """usd eur gbp jpy cny rmb inr cad aud nzd chf sek nok dkk isk pln czk huf ron bgn rub uah try ils aed sar qar
kwd egp zar ngn kes brl mxn ars clp cop pen krw hkd twd sgd myr thb idr php vnd pkr bdt euros? dollars? kr rs rp rm fr
ft lei tl zł kč лв руб р грн 円 元 원"""
_SIGN = rf"(?i:[a-z]{{0,3}}\p{{Sc}}|(?:{'|'.join(_CODES.split())})\.?)"
CURRENCY = rf"^([-+(]?){_SIGN}\p{{Zs}}*|\p{{Zs}}*{_SIGN}(\)?)$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(\{mark}\d{{2,3}})*\{mark}\d{{3}}(\{point}\d+)?$"
_LONE = r"^[-+]?[1-9]\d{{0,2}}\{mark}\d{{3}}$"


def as_numbers(texts: pa.Array) -> Floats:
    """Read a column's numbers, with a point or a comma, and with any currency or grouping. Other text is NaN.

    A lone mark before three digits, as in 1,299, means what it does in the column's other numbers. If those do not
    tell, a comma groups, and so does a point in a price that is not in dollars or pounds.
    """
    texts = pc.utf8_normalize(texts, "NFKC")
    bare = pc.replace_substring_regex(texts, CURRENCY, r"\1\2")
    priced = pc.and_(pc.not_equal(bare, texts), pc.invert(pc.match_substring_regex(texts, r"^[-+(]?[$£]|USD|GBP")))
    for pattern, plain in ((r"\p{Zs}|['’]|[.,][-–]$", ""), ("−", "-"), (r"^\((.*)\)$", r"-\1")):
        bare = pc.replace_substring_regex(bare, pattern, plain)
    marks = {",": ".", ".": ","}
    lone = {mark: pc.match_substring_regex(bare, _LONE.format(mark=mark)) for mark in marks}
    grouped = {mark: pc.match_substring_regex(bare, _GROUPED.format(mark=mark, point=marks[mark])) for mark in marks}
    grouped = {mark: pc.and_not(grouped[mark], lone[mark]) for mark in marks}
    decimal = {
        mark: pc.and_not(pc.and_(pc.match_substring_regex(bare, NUMBER), pc.match_substring(bare, mark)), lone[mark])
        for mark in marks
    }
    for mark, other in marks.items():
        groups, parts = (_count(grouped[one]) + _count(decimal[two]) for one, two in ((mark, other), (other, mark)))
        by_column = groups > parts if groups != parts else priced if mark == "." else True
        bare = pc.if_else(
            pc.or_(grouped[mark], pc.and_(lone[mark], by_column)), pc.replace_substring(bare, mark, ""), bare
        )
    readable = pc.if_else(pc.match_substring_regex(bare, NUMBER), pc.replace_substring(bare, ",", "."), None)
    return np.asarray(readable.cast(pa.float64()).fill_null(np.nan))


def _count(marks: pa.Array) -> int:
    return int(pc.sum(marks).as_py() or 0)
