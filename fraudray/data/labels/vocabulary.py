"""The status words of Stripe, Adyen, Braintree, PayPal, Checkout.com, Square, Worldpay and review tools.

They only let `init` propose a spec, and let a run refuse a doubtful one. What a status means is for the spec to say.
"""

import re

REPORTED, REVERSED, IGNORED = "reported", "reversed", "ignored"
# Each pattern matches a whole status without its separators, so ChargebackReversed and CHARGEBACK_REVERSED are alike.
_CASE = r"(customer|charge|payment)?(second|first|2nd|1st|pre|scheme)?(dispute|chargeback|cb|arbitration|fraud|case)?"
_STATUSES = {
    IGNORED: (
        r"(warning|inquiry|enquiry|retrieval).*|(dispute)?(inquiry|retrieval)|rfi|requestforinformation",
        r"information(supplied|requested)|issuercomments|disputedefenseperiodended|prevented|(no|not|un)disputed?",
        r"(charge|customer)?disputeupdated|nochargeback",
        # The other events of a payment, which Adyen sends in the same stream
        r"authori[sz]ation(adjustment)?|capture(failed)?|cancellation|cancelorrefund|reportavailable",
        r"(charge)?refund(ed)?(failed|reversed)?",
    ),
    REVERSED: (
        rf"{_CASE}(won|revers(ed|al)|withdrawn|cancell?ed|void(ed)?|overturned|dismissed|cleared)",
        r"(charge)?disputefundsreinstated|issuerresponsetimeframeexpired|cancell?edby(buyer|customer|cardholder)",
        r"(resolved|closed)(in)?(seller|merchant)favou?r|(closed|merchant|seller)won",
        r"(not?|non)fraud(ulent)?|false(positive|alarm)",
    ),
    REPORTED: (
        rf"{_CASE}(open(ed)?|new|created|received|lost|(auto)?accepted|expired|pending|confirmed|reported|disputed)",
        rf"(notificationof)?{_CASE}(chargeback|fraud(ulent)?|dispute|arbitration)|chargedback|confirmedfraud",
        rf"{_CASE}(evidence)?(underreview|inreview|required|submitted)|needsresponse|(un)?responded|undefended",
        r"waitingfor(buyer|seller)response|(resolved|closed)(in)?(buyer|customer)favou?r|resolvedwithpayout|closedlost",
        r"(charge)?disputefundswithdrawn|(radar)?earlyfraudwarning(created)?|represent(ed|ment)|processing",
    ),
}
_PATTERNS = {meaning: re.compile("|".join(patterns)) for meaning, patterns in _STATUSES.items()}


def usual_meaning(status: str) -> str | None:
    """The spec key under which a lower-case status usually belongs, or None for an unknown word."""
    letters = re.sub(r"[\W_]", "", status)
    return next((meaning for meaning, pattern in _PATTERNS.items() if pattern.fullmatch(letters)), None)
