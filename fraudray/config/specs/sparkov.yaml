# Kaggle's kartik2112/fraud-detection, and the output of `fraudray simulate`.
# unix_time is left out: in the Kaggle files it runs seven years behind the timestamp.
id: trans_num
time: trans_date_trans_time
card: cc_num
amount: amt
label: is_fraud
merchant: merchant
category: category
birth_date: dob
home_location: [lat, long]
merchant_location: [merch_lat, merch_long]
numeric: [city_pop]
categorical: [gender]
