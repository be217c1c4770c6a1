# How a reason words each feature, by a pattern for its name. The first that matches is used.
# `missing` is the subject of "... is not known"; without it, a missing value means that the key has no past.
# `who` is the card or an entity.
'amount':
  says: "amount is {money}"
  missing: "amount"
'hour':
  says: "made between {v:02.0f}:00 and {v:02.0f}:59"
  missing: "the hour"
'weekday':
  says: "made on a {weekday}"
  missing: "the weekday"
'age':
  says: "the holder is {v:.0f} years old"
  missing: "the holder's age"
'km_from_home':
  says: "{v:,.0f} km from the holder's home"
  missing: "the distance from home"
'category':
  says: "category is {value}"
  missing: "category"
'input\.(?P<column>.*)':
  says: "{column} is {value}"
  missing: "{column}"
'known\.(?P<who>\w+)\.frauds_(?P<w>.*)':
  says: "this {who} has {v:,.0f} known fraud(s) in its last {w} of labels"
  missing: "the {who}"
'known\.(?P<who>\w+)\.share_(?P<w>.*)':
  says: "{v:.0%} of this {who}'s transactions in its last {w} of labels were frauds"
  missing: "this {who}'s recent fraud rate"
'known\.(?P<who>\w+)\.count_all':
  says: "this {who} has {v:,.0f} labelled transaction(s) in {all}"
  missing: "the {who}"
'known\.(?P<who>\w+)\.days_since_fraud':
  says: "this {who}'s latest known fraud was {ago}"
  missing: "this {who}'s latest fraud"
'known\.(?P<who>\w+)\.days_since_first_fraud':
  says: "this {who}'s known frauds began {ago}"
  missing: "this {who}'s first fraud"
'known\.(?P<who>\w+)\.days_since_clean':
  says: "this {who}'s last known day without fraud was {ago}"
  missing: "this {who}'s last day without fraud"
'known\.(?P<who>\w+)\.run_frauds':
  says: "this {who} has {v:,.0f} known fraud(s) since its last day without one"
  missing: "this {who}'s record"
'known\.(?P<who>\w+)\.run_days':
  says: "this {who}'s run of frauds began {ago}"
  missing: "the start of this {who}'s run of frauds"
'known\.(?P<who>\w+)\.fraud_amount':
  says: "this {who}'s known frauds average {money}"
  missing: "this {who}'s mean fraud"
'known\.(?P<who>\w+)\.run_amount':
  says: "the frauds in this {who}'s run average {money}"
  missing: "this {who}'s mean recent fraud"
'(?P<who>\w+)\.average_(?P<ahead>next_hour|later)\.(?P<column>.*)':
  says: "{column} averages {v:.3g} for this {who}, from this transaction on {ahead}"
  missing: "this {who}'s average {column} {ahead}"
'(?P<who>\w+)\.average_(?P<w>\w+)\.(?P<column>.*)':
  says: "{column} averaged {v:.3g} for this {who} in the last {w}"
  missing: "this {who}'s average {column} in the last {w}"
'(?P<who>\w+)\.count_(?P<ahead>next_hour|later)':
  says: "this {who} had {v:,.0f} more transaction(s) {ahead}"
  missing: "the {who}"
'(?P<who>\w+)\.sum_(?P<ahead>next_hour|later)':
  says: "this {who}'s further payments {ahead} came to {money}"
  missing: "the {who}"
'(?P<who>\w+)\.seconds_to_next':
  says: "this {who}'s next transaction came {wait} later"
  missing: "a later transaction of this {who} that day"
'(?P<who>\w+)\.cards_(?P<ahead>next_hour|later)':
  says: "this {who} was used by {v:,.0f} card(s), from this transaction on {ahead}"
  missing: "the {who}"
'(?P<who>\w+)\.new_cards_(?P<ahead>next_hour|later)':
  says: "this {who} was used by {v:,.0f} new card(s), from this transaction on {ahead}"
  missing: "the {who}"
'(?P<who>\w+)\.cards_(?P<w>.*)':
  says: "this {who} was used by {v:,.0f} card(s) in the last {w}"
  missing: "the {who}"
'(?P<who>\w+)\.new_cards_(?P<w>.*)':
  says: "this {who} was used by {v:,.0f} new card(s) in the last {w}"
  missing: "the {who}"
'(?P<who>\w+)\.pair_count_(?P<ahead>later)':
  says: "this card used this {who} {v:,.0f} more time(s) {ahead}"
  missing: "this card's use of the {who}"
'(?P<who>\w+)\.pair_count_before_(?P<w>.*)':
  says: "this card had used this {who} {v:,.0f} time(s) before the last {w}"
  missing: "this card's use of the {who}"
'(?P<who>\w+)\.pair_count_(?P<w>.*)':
  says: "this card used this {who} {v:,.0f} time(s) in the last {w}"
  missing: "this card's use of the {who}"
'(?P<who>\w+)\.pair_choices_(?P<w>.*)':
  says: "this card used {v:,.0f} different {who}(s) in the last {w}"
  missing: "the card"
'(?P<who>\w+)\.seconds_since_first':
  says: "this {who} was first seen {wait} earlier, looking back {all}"
'(?P<who>\w+)\.count_share_(?P<w>.*)':
  says: "{v:.0%} of this {who}'s transactions in {all} fell in the last {w}"
'card\.count_(?P<w>.*)':
  says: "this card made {v:,.0f} transaction(s) in the last {w}"
'(?P<who>\w+)\.count_(?P<w>.*)':
  says: "this {who} had {v:,.0f} transaction(s) in the last {w}"
'card\.night_count_(?P<w>.*)':
  says: "this card made {v:,.0f} night-time transaction(s) in the last {w}"
'card\.night_sum_(?P<w>.*)':
  says: "this card spent {money} at night in the last {w}"
'card\.night_share':
  says: "{v:.0%} of this card's transactions are at night"
'card\.hour_share':
  says: "{v:.0%} of this card's transactions are at this time of day"
'card\.category_share':
  says: "{v:.0%} of this card's transactions are in this category"
  missing: "this card's use of the category"
'card\.hour_in_category':
  says: "this hour matches the card's usual one in this category by {v:.2f}, on a scale from -1 to 1"
  missing: "this card's usual hour in the category"
'card\.share_of\.(?P<column>.*)':
  says: "{v:.0%} of this card's transactions have this {column}"
  missing: "this card's usual {column}"
'card\.merchant_share':
  says: "{v:.0%} of this card's transactions are at this merchant"
  missing: "this card's use of the merchant"
'card\.sum_(?P<w>.*)':
  says: "this card spent {money} in the last {w}"
'(?P<who>\w+)\.sum_(?P<w>.*)':
  says: "this {who}'s payments came to {money} in the last {w}"
'card\.mean_(?P<w>.*)_to_mean':
  says: "this card's mean amount in the last {w} is {times} its {long} mean"
'(?P<who>\w+)\.mean_(?P<w>.*)':
  says: "this {who}'s mean amount in the last {w} is {money}"
'card\.max_(?P<w>.*)':
  says: "this card's largest amount in the last {w} is {money}"
'(?P<who>\w+)\.amount_to_mean':
  says: "amount is {times} this {who}'s {long} mean"
  missing: "this {who}'s mean amount"
'card\.amount_to_category_mean':
  says: "amount is {times} this card's mean in this category"
  missing: "this card's mean in the category"
'(?P<who>\w+)\.amount_z':
  says: "amount is {deviations} this {who}'s usual"
'card\.amount_z_(?P<w>.*)':
  says: "this card's amounts in the last {w} are {deviations} its usual"
'card\.amount_(?P<n>\d+)_back|step_(?P<m>\d+)\.amount':
  says: "this card's {nth} was for {money}"
  missing: "this card's {nth}"
'card\.category_(?P<n>\d+)_back|step_(?P<m>\d+)\.category':
  says: "this card's {nth} was in {value}"
  missing: "the category of this card's {nth}"
'card\.seconds_since_(?P<n>\d+)_back|step_(?P<m>\d+)\.seconds_since':
  says: "this card's {nth} was {wait} earlier"
  missing: "this card's {nth}"
'step_(?P<m>\d+)\.hour':
  says: "this card's {nth} was between {v:02.0f}:00 and {v:02.0f}:59"
  missing: "this card's {nth}"
'card\.amount_to_older_mean':
  says: "amount is {times} this card's mean before the last week"
  missing: "this card's mean before the last week"
'card\.week_to_older_mean':
  says: "this card's mean amount in the last week is {times} its mean before that"
  missing: "the change in this card's mean amount"
'card\.large_count':
  says: "this card made {v:,.0f} unusually large payment(s) in the last 3 days"
'card\.seconds_since_first_large':
  says: "this card's unusually large payments began {wait} earlier"
  missing: "a recent large payment"
'card\.seconds_since_last_large':
  says: "this card made an unusually large payment {wait} earlier"
  missing: "a recent large payment"
'card\.km_from_previous':
  says: "{v:,.0f} km from this card's previous merchant"
  missing: "the distance from the previous merchant"
'(?P<who>\w+)\.seconds_since_1_back':
  says: "this {who}'s previous transaction was {wait} earlier"
