"""Dates that name their month in English, such as ``13 Mar 2025`` or ``March 13, 2025``."""

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"({'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
WORDED_DATE = rf"(?i)^{_WEEKDAY}(?:(\d\d?)[ -]{_MONTH}|{_MONTH} (\d\d?)),?[ -](\d{{4}}),?( .*|$)"
"""For Spark and Python alike. Its groups are day and month, or else month and day, and then the year and the rest."""
