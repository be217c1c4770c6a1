id: txn_id
time: auth_time
card: card_token
amount: amount
currency: currency
rates: {USD: 1, EUR: 1.1, GBP: 1.25, JPY: 0.007}
merchant: merchant_id
category: mcc
categorical: [channel, country, card_country, email_domain]
numeric: [abroad]
entities:
  device: device_id
  ip: ip
  merchant: merchant_id
  customer: customer_id
derive:
  abroad: country <> card_country
  declined: status = 'declined'
tracked: [declined]
label_applies: status = 'approved' AND type = 'purchase'
label_status: status
reversed: [reversed]
label_maturity: 30d
