"""What a hit on each item is worth in money, and the prices that trade hits for that."""

import numpy as np

from tailwise.recmodels.data.attributes import Attributes
from tailwise.recmodels.data.numbers import as_numbers
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.settings.rules import RuleSettings

_LEAST = 0.01
"""In a price, an item that earns nothing or makes a loss counts as earning this share of the usual value."""


def item_values(rules: RuleSettings, items: Attributes) -> Floats | None:
    """Read the column that ``rules.value`` names, if any. With variants it is their mean, and with none the median."""
    if rules.value is None:
        return None
    column = items.columns[rules.value]
    codes, texts = column.coded()
    numbers = as_numbers(texts)
    if np.isnan(numbers).any() or (column.lengths.max(initial=0) > 1 and column.kind != "number"):
        odd = (
            repr(texts[int(np.isnan(numbers).argmax())].as_py()) if np.isnan(numbers).any() else "several for one item"
        )
        raise ValueError(f"rules.value needs one number for each item, but the column {rules.value!r} has {odd}")
    if not (numbers > 0).any():
        raise ValueError(f"rules.value names the column {rules.value!r}, which has no number above 0")
    means = np.bincount(codes.rows, numbers[codes.values], len(items)) / np.maximum(codes.lengths, 1)
    return np.where(codes.lengths > 0, means, np.median(means[codes.lengths > 0]))


def value_prices(values: Floats, weight: float) -> Floats:
    """Give the prices in log-odds at which lists go by chance × value to the power ``weight``."""
    return np.asarray(-weight * np.log(np.maximum(values / np.median(values[values > 0]), _LEAST)))
