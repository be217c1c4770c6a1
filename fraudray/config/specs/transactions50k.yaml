# Kaggle's samayashar/fraud-detection-transactions-dataset.
# Its label is a formula of Failed_Transaction_Count_7d and Risk_Score, so a perfect result proves little.
id: Transaction_ID
time: Timestamp
card: User_ID
amount: Transaction_Amount
label: Fraud_Label
category: Merchant_Category
numeric:
  - Account_Balance
  - IP_Address_Flag
  - Previous_Fraudulent_Activity
  - Daily_Transaction_Count
  - Avg_Transaction_Amount_7d
  - Failed_Transaction_Count_7d
  - Card_Age
  - Transaction_Distance
  - Risk_Score
  - Is_Weekend
categorical: [Transaction_Type, Device_Type, Location, Card_Type, Authentication_Method]
