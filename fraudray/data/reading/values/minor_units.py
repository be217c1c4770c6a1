"""Amounts in minor units, whose size depends on the currency: a cent is 0.01, but a yen is 1."""

from collections.abc import Mapping

from fraudray.config.specs import Spec

# ISO 4217's letters and number for each currency that does not have two decimals.
_DECIMALS = {
    0: "BIF 108 CLP 152 DJF 262 GNF 324 ISK 352 JPY 392 KMF 174 KRW 410 PYG 600 RWF 646 UGX 800 VND 704 VUV 548 "
    "XAF 950 XOF 952 XPF 953",
    3: "BHD 48 IQD 368 JOD 400 KWD 414 LYD 434 OMR 512 TND 788",
}


def decimals_of(code: str) -> int:
    """The number of decimals that a currency's minor unit stands for."""
    return next((decimals for decimals, codes in _DECIMALS.items() if code.upper().lstrip("0") in codes.split()), 2)


def rates_as_written(spec: Spec) -> Mapping[str, float]:
    """What an amount of 1 in the files is worth in the reporting currency, for each currency."""
    if not spec.minor_units:
        return spec.rates
    return {code: rate / 10 ** decimals_of(code) for code, rate in spec.rates.items()}
