"""The names of the columns that stages hand to one another. A user's own column names never appear here."""

from typing import Final


class Col:
    """Internal column names. They are plain strings, as Arrow and stored models need."""

    # Roles: typed values from the columns that the spec names
    ID: Final = "id"
    TIME: Final = "time"  # microseconds since 1970, in UTC
    CARD: Final = "card"
    AMOUNT: Final = "amount"  # in the reporting currency
    LABEL: Final = "label"  # 1, 0, or -1 for unknown
    VERSION: Final = "version"
    MERCHANT: Final = "merchant"
    CATEGORY: Final = "category"
    BIRTH_DATE: Final = "birth_date"
    APPLIES: Final = "applies"  # whether the row can get a label
    WEIGHT: Final = "weight"  # how many rows it stands for; read only to train and to evaluate

    # Added while rows are read and deduplicated
    FILE: Final = "file"  # the file's number in the run
    ROW: Final = "row"  # the record's position in its file
    PROBLEM: Final = "problem"  # 0, or a code from `problems(spec)`
    WANTED: Final = "wanted"  # whether the run needs the row's features, and not only its history
    RIVAL: Final = "rival"  # the file of the copy that took the row's place
    KNOWN: Final = "known"  # when the label became known
    PARTITION: Final = "partition"
    KEY: Final = "key"  # the hash that a spill's rows are divided by
    NEIGHBOURS: Final = "neighbours"  # the values of all of a row's lists of neighbours, as one list
    NEIGHBOUR_IDS: Final = "neighbour_ids"  # likewise, with one for each place

    # Added for scoring
    PERIOD: Final = "period"  # which of the run's output folders gets the row
    ADDRESS: Final = "address"  # file and row as one number
    CASE: Final = "case"  # the address that stands for the row's card
    RECORDS: Final = "records"  # the partition's counts, as JSON
    NODE: Final = "node"  # where the row was scored
    RULE_NUMBER: Final = "rule_number"  # the place in the policy of the rule that decided
