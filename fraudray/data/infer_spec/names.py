"""Column names as plain words, so that `TXN_AMT`, `TransactionAmt` and `transactionamount` read the same."""

import re
import unicodedata
from functools import cache

_SPELLINGS = {
    "transaction": "txn tx trx trans tran trn tranx transacao transaccion transaktion",
    "amount": "amt amnt monto importe montant betrag valor",
    "card": "cc pan tarjeta cartao carte karte karten",
    "customer": "cust user usr uid client buyer shopper member consumer payer payor remitter debtor sender holder "
    "originator orig cliente usuario kunde kunden",
    "account": "acct acc acnt wallet cuenta conta compte konto",
    "merchant": "merch mid acceptor seller vendor shop store retailer comercio loja handler haendler",
    "terminal": "tid atm",
    "recipient": "dest destination dst payee beneficiary bene benef receiver receiving recv rcv rcvr rcpt "
    "counterparty creditor",
    "device": "dev dispositivo gerat",
    "email": "mail correo",
    "phone": "tel telephone msisdn",
    "address": "addr street",
    "zip": "zipcode postcode postal cep plz",
    "country": "ctry cntry pais pays",
    "number": "num nbr nr no numero nummer",
    "id": "identifier uuid guid key",
    "reference": "ref",
    "date": "dt fecha datum",
    "time": "timestamp ts tstamp datetime hora heure zeit uhrzeit",
    "fraud": "frauds fraudulent fraude betrug scam",
    "chargeback": "cb cbk chargebacks chargedback contracargo",
    "dispute": "disputed disputes",
    "label": "labels lbl",
    "class": "classes",
    "target": "targets",
    "error": "errors err",
    "status": "estado statut",
}
_PLAIN = {spelling: word for word, spellings in _SPELLINGS.items() for spelling in spellings.split()}
# The further words into which a name without separators may be cut.
_OTHER_WORDS = """
    is has ip at age agent auth balance billing bin birth category city code count created credit currency day domain
    first flag full hash hashed last login masked name new old order payment purchase sar score shipping signup state
    token total type updated value
"""
_KNOWN = frozenset({*_SPELLINGS, *_PLAIN, *_OTHER_WORDS.split()})
_LONGEST_CUT = 40


def words_in(name: str) -> list[str]:
    """The words and numbers of a name, with one spelling for each meaning."""
    unaccented = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", unaccented).lower()
    spaced = re.sub(r"\b(charged?|sign|time)[\W_](back|up|stamp)\b", r"\1\2", spaced.replace("_", " "))
    parts = [part for word in re.findall(r"[^\W\d]+|\d+", spaced) for part in _cut(word) or [word]]
    return [_PLAIN.get(part, part) for part in parts]


@cache
def _cut(word: str) -> tuple[str, ...]:
    """The known words of which a word consists, or nothing."""
    if word in _KNOWN:
        return (word,)
    for end in range(len(word) - 2, 1, -1) if len(word) <= _LONGEST_CUT else ():
        if word[:end] in _KNOWN and (rest := _cut(word[end:])):
            return (word[:end], *rest)
    return ()
