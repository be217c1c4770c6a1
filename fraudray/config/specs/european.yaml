# Kaggle's mlg-ulb/creditcardfraud. It has no card column, so features come from the row alone.
time: Time
time_unit: s # from the first row, so the dates read as January 1970
calendar: [hour] # two days hold no weekly pattern
amount: Amount
label: Class
numeric: [V1, V2, V3, V4, V5, V6, V7, V8, V9, V10, V11, V12, V13, V14,
          V15, V16, V17, V18, V19, V20, V21, V22, V23, V24, V25, V26, V27, V28]
