# The Fraud Detection Handbook's simulated data. TX_FRAUD_SCENARIO gives the label away and is left out.
id: TRANSACTION_ID
time: TX_DATETIME
card: CUSTOMER_ID
amount: TX_AMOUNT
label: TX_FRAUD
merchant: TERMINAL_ID
label_delay: 7d # as in the book; most of its fraud shows only in a terminal's past labels
