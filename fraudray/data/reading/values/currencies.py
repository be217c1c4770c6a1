"""Currencies: their codes, their signs inside amounts, and the rates that convert them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.config.specs import normalize_name
from fraudray.data.reading.batch import ColumnError, clean_text
from fraudray.data.reading.identifiers import to_categories
from fraudray.data.reading.values.whole_column import WholeColumn, are_stray

_ISO_4217 = """
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF CLP
    CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF
    IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK
    MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR
    SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS VES VND
    VUV WST XAF XCD XOF XPF YER ZAR ZMW ZWG
"""
CODES = frozenset(_ISO_4217.split())
# The codes that each sign can stand for.
_SIGNS = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP UYU BRL DOP JMD TTD BBD BSD BZD BMD KYD XCD FJD NAD",
    "US$": "USD",
    "A$": "AUD",
    "C$": "CAD",
    "R$": "BRL",
    "€": "EUR",
    "£": "GBP EGP GIP",
    "¥": "JPY CNY",
    "₹": "INR",
    "₩": "KRW",
    "₽": "RUB",
    "₺": "TRY",
    "₪": "ILS",
    "₫": "VND",
    "฿": "THB",
    "₱": "PHP",
    "₦": "NGN",
    "₴": "UAH",
    "KR": "SEK NOK DKK ISK",
    "ZŁ": "PLN",
    "KČ": "CZK",
    "FT": "HUF",
}
# A sign or a code, in lower-case text.
SIGN = "|".join([*sorted(CODES), "KR", "ZŁ", "KČ", "FT"]).lower() + r"|[a-z]{0,2}\p{Sc}"
_SIGNED = rf"^[^a-z\d]*?(?P<before>{SIGN})[^a-z]*\d[^a-z]*$|^[^a-z]*\d[^a-z]*?(?P<after>{SIGN})[^a-z\d]*$"
_CURRENCY_NAME = re.compile(r"(.*(currency|ccy|curr)|cur)(code|cd|iso|isocode|id|num|name|symbol)?")
_LONE_SHARE = 0.001


def signs_in(amounts: pa.Array) -> pa.Array:
    """The currency sign or code of each amount in text, in upper case, or null."""
    before, after = pc.extract_regex(pc.utf8_lower(amounts).cast(pa.string()), _SIGNED).flatten()
    return pc.utf8_upper(pc.binary_join_element_wise(before, after, ""))


def count_signs(chunks: Iterator[pa.Array]) -> Counter[str | None]:
    """How many of a column's amounts have each sign, or None."""
    counts = Counter[str | None]()
    for chunk in chunks:
        signs, sizes = signs_in(clean_text(chunk).drop_null()).value_counts().flatten()
        counts.update(dict(zip(signs.to_pylist(), sizes.to_pylist(), strict=True)))
    return counts


def can_be_one(signs: Iterable[str]) -> bool:
    """Whether some signs or codes can all stand for the same currency, as $ and USD can."""
    meanings = [set(_SIGNS.get(sign, sign).split()) for sign in signs]
    return not meanings or bool(set.intersection(*meanings))


def usual_signs(counts: Counter[str | None]) -> list[str]:
    """The signs that are on more than a stray row."""
    return [sign for sign, n in counts.most_common() if sign and not are_stray(n, counts.total(), _LONE_SHARE)]


def has_odd_sign(amounts: pa.Array, column: WholeColumn) -> np.ndarray:
    """A mask of the stray amounts in another currency than their column's. A column that mixes several is refused."""
    signs = signs_in(amounts)
    if signs.null_count == len(signs):
        return np.zeros(len(signs), bool)
    counts = column.found_by(count_signs)
    usual = usual_signs(counts) or [sign for sign in counts if sign]
    if not can_be_one(usual):
        raise ColumnError(
            f"mixes currencies ({', '.join(usual)}), and amounts in different currencies cannot be added. "
            "Export a column of currency codes, and set currency and rates in the spec"
        )
    odd = [sign for sign in counts if sign and not can_be_one([sign, *usual])]
    return pc.is_in(signs, pa.array(odd, pa.string())).to_numpy(False)


def contradicts_code(amounts: pa.Array, currencies: pa.Array) -> np.ndarray:
    """A mask of the amounts whose sign is plainly not that of their row's currency."""
    signs, codes = signs_in(amounts), pc.utf8_upper(to_categories(currencies).dictionary_decode())
    pairs = pc.binary_join_element_wise(signs, codes, " ")
    odd = [pair for pair in pairs.unique().drop_null().to_pylist() if _contradict(*pair.split(" ", 1))]
    return pc.is_in(pairs, pa.array(odd, pa.string())).to_numpy(False)


def _contradict(sign: str, code: str) -> bool:
    return code in CODES and (sign in _SIGNS or sign in CODES) and not can_be_one([sign, code])


def to_rates(currencies: pa.Array, rates: Mapping[str, float]) -> np.ndarray:
    """Each row's rate, or NaN where its currency is empty or has none. 036 and 36 are one numeric code."""
    coded, known = to_categories(currencies), to_categories(pa.array(list(rates), pa.string())).dictionary_decode()
    by_code = pa.array(rates.values(), pa.float64()).take(pc.index_in(coded.dictionary, known))
    return by_code.take(coded.indices).to_numpy(False)


def count_codes(batches: Iterable[pa.Array]) -> Counter[str]:
    """How many rows have each value of a column that may hold currencies, in upper case."""
    counts = Counter[str]()
    for batch in batches:
        coded = to_categories(batch)
        places, sizes = coded.indices.value_counts().flatten()
        codes = pc.utf8_upper(clean_text(coded.dictionary.take(places)))
        for code, size in zip(codes.to_pylist(), sizes.to_pylist(), strict=True):
            if code:
                counts[code] += size
    return counts


def is_currency_column(name: str, counts: Counter[str]) -> bool:
    """Whether a column evidently holds currencies, by its name and its values."""

    def most_are(fitting: Iterable[str]) -> bool:
        return sum(counts[code] for code in fitting) * 10 > counts.total() * 9

    is_named_so = bool(_CURRENCY_NAME.fullmatch(normalize_name(name)))
    is_numeric_code = is_named_so and most_are(code for code in counts if code.isdigit() and len(code) <= 3)
    is_named_code = is_named_so and most_are(code for code in counts if not any(map(str.isdigit, code)))
    is_flag = set(counts) <= {"TRUE", "FALSE", "YES", "NO", "Y", "N", "T", "F", "0", "1"}
    return most_are(CODES & set(counts)) or ((is_numeric_code or is_named_code) and not is_flag)


def several_currencies(counts: Counter[str]) -> list[str]:
    """The currencies of a column, commonest first, if more than a lone row differs from the rest. Else nothing."""
    others = counts.total() - max(counts.values(), default=0)
    return [] if are_stray(others, counts.total(), 0) else [code for code, _ in counts.most_common()]
