"""The transaction's id, and the keys that have a past: the card, the merchant and further entities."""

import re

import numpy as np

from fraudray.config.specs.names import OUTPUT_COLUMNS, TAKEN_NAMES
from fraudray.data.infer_spec.composites import composite_card
from fraudray.data.infer_spec.dates import readings_of
from fraudray.data.infer_spec.draft import Draft, quoted
from fraudray.data.infer_spec.kinds import KEY_WORDS, KINDS, OTHER, USER_AGENT, is_of_payee, kind_of
from fraudray.data.infer_spec.leaks import gives_away
from fraudray.data.infer_spec.privacy import holds_card_numbers, holds_key
from fraudray.data.infer_spec.profile import Column, count_together

_OF_A_TRANSACTION = ("transaction", "payment|charge|auth\\w*|psp", "event|purchase|order|invoice|record|row")
_MOST_ENTITIES = 8
_MOST_MERCHANTS_LEARNT = 200
_FEWEST_OTHER_ROWS = 0.02
_WEAK_CARD = 2  # other rows a card
_MOST_AGENTS_AS_CATEGORY = 50


def id_candidates(draft: Draft) -> list[Column]:
    """The columns that could be the id, likeliest first. It is copied to the output, so it must be nobody's key."""
    names = "|".join(_OF_A_TRANSACTION)

    def fits(column: Column) -> bool:
        is_named = column.says_only(f"{names}|{KEY_WORDS}|code|unique|external|gateway|merchant") and (
            column.says(KEY_WORDS) or column.says("transaction")
        )
        # A corrected transaction comes twice.
        is_unique = column.is_unique or (column.says("transaction") and column.distinct > column.filled * 0.7)
        is_key = (column.is_whole or not column.is_numeric) and not readings_of(column)
        return is_named and is_unique and column.is_full and is_key and may_be_shown(column)

    def rank(column: Column) -> tuple[int, bool]:
        places = (place * 2 for place, name in enumerate(_OF_A_TRANSACTION) if column.says(name))
        return next(places, 1 if column.words == ["id"] else 9), not column.says("id")

    return sorted(filter(fits, draft.free), key=rank)


def may_be_shown(column: Column) -> bool:
    is_nobodys = kind_of(column) in (None, OTHER) and not column.says("card|account|fingerprint")
    return is_nobodys and column.name not in OUTPUT_COLUMNS and not holds_card_numbers(column)


def choose_id(draft: Draft) -> None:
    if "id" not in draft.roles and (candidates := id_candidates(draft)):
        draft.assign("id", candidates[0], "named so, and different for each transaction", candidates)
    if (column := draft.roles.get("id")) and column.distinct < column.filled:
        orders = (
            column
            for column in draft.free
            if column.says("version|revision|updated|modified") and len(column.words) <= 3
        )
        for version in orders:
            is_own = version.says_only("version|revision|updated|modified|last|row|record|at|on|time|date|number")
            if is_own and (version.is_whole or readings_of(version)):
                draft.assign("version", version, "some ids come twice, and the highest version wins")
                return


def choose_keys(draft: Draft) -> None:
    """Name the card, the merchant and the entities. `train` drops an entity that does not help, so any may be tried."""
    kinds = {column: kind for column in draft.free if (kind := kind_of(column))}
    kinds = {column: kind for column, kind in kinds.items() if not gives_away(column.presence, draft.labels)}
    for column in kinds:
        if column.other_rows < _FEWEST_OTHER_ROWS and column.share > 0.1:  # a small sample may miss the repeats
            draft.leave_out(column, "a key that hardly ever comes twice, so it has no past")
    keys = sorted(
        (column for column in kinds if column in draft.free),
        key=lambda column: (KINDS.index(kinds[column]), *_rank(column)),
    )

    def of_kind(*wanted: str) -> list[Column]:
        return [column for column in keys if kinds[column] in wanted and column in draft.free]

    def of_payer(*wanted: str) -> list[Column]:
        return [column for column in of_kind(*wanted) if not is_of_payee(column) and not _is_second(column, keys)]

    _choose_card(draft, of_payer("card"), of_payer("account", "customer"), of_payer("email"))
    if sellers := of_kind("merchant") or of_kind("terminal"):
        draft.assign("merchant", sellers[0], "it is compared with the card's habits", sellers)
        kinds[sellers[0]] = "merchant"
        if sellers[0].distinct <= min(_MOST_MERCHANTS_LEARNT, sellers[0].filled / 20):
            draft.add("categorical", f"- {quoted(sellers[0].name)}", "few enough to be learnt one by one")
    if of_kind("device") or any(column.distinct <= _MOST_AGENTS_AS_CATEGORY for column in of_kind(USER_AGENT)):
        keys = [column for column in keys if kinds[column] != USER_AGENT]
    chosen = [draft.roles["card"]] if "card" in draft.roles else []
    _choose_entities(draft, {column: kinds[column] for column in keys if column not in chosen}, chosen)
    for key in (key for key in chosen if key is not draft.roles.get("merchant")):
        if (own := draft.roles.get("id")) and holds_key(own, key):
            cure = "Remove the line 'id:' if the output must not show that key."
            draft.warnings.append(f"The id, '{own.name}', holds '{key.name}', and is copied to the output. {cure}")
        for column in [column for column in draft.free if holds_key(column, key)]:
            draft.leave_out(column, "holds the card" if key is draft.roles.get("card") else "holds a key")


def _is_second(column: Column, keys: list[Column]) -> bool:
    """Whether a column is another's namesake, as Account.1 is Account's. The payer comes first in a transfer."""
    return column.words[-1:] in (["1"], ["2"]) and any(key.words == column.words[:-1] for key in keys)


def _rank(column: Column) -> tuple[bool, bool, bool, int]:
    """A token is a better key than a name, or than a masked number, which several cards may share."""
    is_masked = column.says("masked") or column.looks_like(r".*[*•].*|\d*[xX]{4,}\d+", 0.5)
    return column.says("name"), is_masked, not column.is_full, -column.distinct


def _choose_card(draft: Draft, cards: list[Column], holders: list[Column], emails: list[Column]) -> None:
    holders = sorted(holders, key=lambda column: _rank(column)[:3])
    others = [*cards, *holders]
    if cards and holders and cards[0].other_rows < min(_WEAK_CARD, holders[0].other_rows) and holders[0].is_full:
        draft.assign("card", holders[0], "most cards come only once, and this key has more of a past", others)
    elif cards:
        draft.assign("card", cards[0], "the key of a card, and it recurs", others)
    elif not composite_card(draft, holders[0] if holders else None):
        if stand_ins := sorted(holders + emails, key=lambda column: column.says("name")):
            draft.assign("card", stand_ins[0], "no column is a card's key, and this is the nearest", stand_ins)
        else:
            draft.suggest("card", "?", "not found; name it if there is one, as a column or a list of columns")


def _choose_entities(draft: Draft, kinds: dict[Column, str], chosen: list[Column]) -> None:
    """Propose each key that groups the rows in a way of its own, and add it to `chosen`."""
    names: list[str] = []
    for column, kind in kinds.items():
        is_merchant = column is draft.roles.get("merchant")
        # A sample may not show the few rows in which a device or an address is not the usual one.
        twins = (key for key in chosen if kind in ("address", OTHER) or kinds.get(key, "card") == kind)
        twin = next((key for key in twins if _group_alike(column, key)), None)
        if "time" in draft.roles and not twin and len(names) < _MOST_ENTITIES:
            names.append(_entity_name(column, kind, names, is_merchant))
            why = f"on average, a row shares it with about {float(f'{column.other_rows:.2g}'):,.10g} others"
            draft.add("entities", f"{quoted(names[-1])}: {quoted(column.name)}", why)
            if column.looks_like(r".*\pL.* .*|.* .*\pL.*", 0.5):
                draft.add("ignore_case", f"- {quoted(column.name)}", "words, which people type in any letter case")
            draft.take(column)
            chosen.append(column)
        elif not is_merchant:
            why = "beyond the number of entities proposed" if "time" in draft.roles else "whose past needs a time"
            draft.leave_out(column, f"groups the rows as {quoted(twin.name)} does" if twin else f"a key, {why}")


def _group_alike(first: Column, second: Column) -> bool:
    both = (first.codes > 0) & (second.codes > 0)
    codes, other = first.codes[both], second.codes[both]
    return both.sum() == first.filled and len(np.unique(codes)) == len(np.unique(other)) == count_together(codes, other)


def _entity_name(column: Column, kind: str, taken: list[str], is_merchant: bool) -> str:
    own = "_".join(word for word in column.words if not re.fullmatch(KEY_WORDS, word)) or "key"
    name = {"card": "payment_card", OTHER: own}.get(kind, kind)
    name = own if name in taken else name
    while name in taken or TAKEN_NAMES.fullmatch(name) or (name == "merchant" and not is_merchant):
        name = f"other_{name}"
    return name
