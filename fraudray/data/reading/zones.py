"""The zone in an upper-case timestamp, which pandas would drop or reverse if left to itself."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.data.reading.batch import matches

MONTHS = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
_UTC = "Z|UTC|GMT"
_WORDS = (
    f"{MONTHS}|JANUARY|FEBRUARY|MARCH|APRIL|JUNE|JULY|AUGUST|SEPT|SEPTEMBER|OCTOBER|NOVEMBER|DECEMBER"
    f"|MON|TUE|WED|THU|FRI|SAT|SUN|(MON|TUES|WEDNES|THURS|FRI|SATUR|SUN)DAY|AM|PM|OF|{_UTC}"
)
_AFTER_CLOCK = r"((\d:\d\d|\d[T ]\d\d)[\d:.,]*|[AP]M) ?"
_RESPELLINGS = {
    r"(?:UTC|GMT) ?([+-]\d)": r"\1",  # pandas takes UTC+1 as POSIX does, for an hour behind
    r"(:\d\d[\d:., APM]*[+-]\d\d:?\d\d) ?(\(.*\)|\[.*\]|\pL+)$": r"\1",  # an offset needs no name after it
    r"([AP])\.M\.?": r"\1M",
    r"(\d)(ST|ND|RD|TH)\b": r"\1",
}


def respelled(text: pa.Array) -> pa.Array:
    """Timestamps in the spellings that pandas reads rightly."""
    if matches(text, ".*(" + "|".join(_RESPELLINGS) + ").*").any():
        for pattern, replacement in _RESPELLINGS.items():
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def states_offset(text: pa.Array) -> np.ndarray:
    return matches(text, rf".*\PL({_UTC})(\PL.*)?|.*{_AFTER_CLOCK}[+-]\d\d?(:?\d\d)?( .*)?")


def names_no_other_zone(text: pa.Array) -> np.ndarray:
    """A mask of the values that name no zone but UTC. Any unknown word may be a zone, and IST stands for several."""
    return matches(text, rf"\PL*(({_WORDS})(\PL+|$)|(T|AT )\d\PL*)*")
