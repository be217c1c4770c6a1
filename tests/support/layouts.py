"""Made-up rows in the layouts of well-known public tables, and of exports as processors write them."""

import numpy as np
import pandas as pd

AGENTS = [f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/{90 + n // 9}.0.{n} Safari/537.36" for n in range(270)]


class Rows:
    """Payments by customers who each have a card or two, in the order of their times."""

    def __init__(self, size=4000, customers=500, days=90, seed=0):
        self.random = random = np.random.default_rng(seed)
        self.size = size
        self.seconds = np.sort(random.integers(0, days * 86400, size))
        self.time = pd.Series(pd.Timestamp("2024-01-05") + pd.to_timedelta(self.seconds, "s"))
        self.customer = random.integers(0, customers, size)
        self.card = self.customer * 2 + (random.random(size) < 0.3)
        self.fraud = random.random(size) < 0.06
        self.amount = random.lognormal(3 + self.fraud, 1).round(2)
        self.signup = pd.Series(pd.Timestamp("2022-01-01") + pd.to_timedelta(self.customer * 7919 % 600_000, "min"))

    def pick(self, *values, p=None):
        return self.random.choice(np.array(values, object), self.size, p=p)

    def numbers(self, count):
        return self.random.integers(0, count, self.size)

    def mostly(self, numbers, share=0.8):
        return np.where(self.random.random(self.size) < share, numbers, self.numbers(numbers.max() + 1))

    def sometimes(self, values, share):
        return pd.Series(values).where(self.random.random(self.size) < share)


def tokens(prefix, numbers):
    return [f"{prefix}{(int(number) + 1) * 2654435761 % 2**32:08x}" for number in numbers]


def ips(numbers):
    return [f"10.{number % 7}.{number // 256 % 256}.{number % 256}" for number in numbers]


def ieee_cis(masked=40):
    """No column is a card. An account is card1, addr1 and the day from which D1 counts."""
    rows = Rows(6000, 1500)
    day, account = rows.seconds // 86400 + 1, rows.customer
    table = {
        "TransactionID": 2987000 + np.arange(rows.size),
        "isFraud": rows.fraud.astype(int),
        "TransactionDT": rows.seconds + 86400,
        "TransactionAmt": rows.amount,
        "ProductCD": rows.pick(*"WCHRS"),
        "card1": 1000 + account % 300 * 53,
        "card2": (100.0 + account % 300 % 70),
        "card3": rows.pick(150.0, 185.0),
        "card4": rows.pick("visa", "mastercard"),
        "card5": (100.0 + account % 30),
        "card6": rows.pick("debit", "credit"),
        "addr1": pd.Series(100.0 + account % 41).where(account % 9 > 0),
        "addr2": rows.pick(87.0, 60.0),
        "dist1": rows.sometimes(rows.numbers(900), 0.4),
        "P_emaildomain": rows.pick("gmail.com", "yahoo.com", None),
        "C1": rows.random.geometric(0.05, rows.size),
        "D1": day + account * 31 % 400,
        "D3": rows.numbers(90),
        "M1": rows.pick("T", "F", None),
        "M4": rows.pick("M0", "M1", "M2"),
        "id_02": rows.sometimes(rows.numbers(999_999), 0.25),
        "id_31": rows.pick("chrome 63.0", "mobile safari 11.0", None),
        "DeviceType": rows.pick("mobile", "desktop", None),
        "DeviceInfo": rows.pick("Windows", "iOS Device", "MacOS", *(f"SM-G{n} Build/NRD90M" for n in range(60))),
    }
    return pd.DataFrame(table | {f"V{n}": rows.sometimes(rows.numbers(n + 1), 0.7) for n in range(1, masked + 1)})


def first_purchases():
    """Each user buys once, so only devices and addresses have a past."""
    rows = Rows()
    device = np.where(rows.fraud, rows.numbers(60), 100 + np.arange(rows.size))
    device = np.where(rows.random.random(rows.size) < 0.9, device, rows.numbers(5000))
    return pd.DataFrame(
        {
            "user_id": rows.random.permutation(rows.size * 3)[: rows.size],
            "signup_time": rows.time - pd.to_timedelta(1 + rows.numbers(10**7), "s"),
            "purchase_time": rows.time,
            "purchase_value": rows.amount.astype(int) + 9,
            "device_id": ["".join(chr(65 + number * 7919 // 26**at % 26) for at in range(6)) for number in device],
            "source": rows.pick("SEO", "Ads", "Direct"),
            "browser": rows.pick("Chrome", "Opera", "Safari", "IE", "FireFox"),
            "sex": rows.pick("M", "F"),
            "age": 18 + rows.numbers(50),
            "ip_address": (device * 732758.36879972 + 52093.5).round(5),
            "class": rows.fraud.astype(int),
        }
    )


def tabformer():
    rows = Rows(customers=60)
    merchant = rows.numbers(400)
    return pd.DataFrame(
        {
            "User": rows.customer,
            "Card": rows.card % 2 + rows.customer % 3,
            "Year": rows.time.dt.year,
            "Month": rows.time.dt.month,
            "Day": rows.time.dt.day,
            "Time": rows.time.dt.strftime("%H:%M"),
            "Amount": [f"${amount:.2f}" for amount in rows.amount * rows.pick(1, -1, p=[0.95, 0.05])],
            "Use Chip": rows.pick("Swipe Transaction", "Online Transaction", "Chip Transaction"),
            "Merchant Name": rows.random.integers(-(2**63), 2**63 - 1, 400)[merchant],
            "Merchant City": [f"Town {number % 90}" for number in merchant],
            "Merchant State": rows.pick("CA", "NY", "Italy", None),
            "Zip": 10000.0 + merchant,
            "MCC": 5300 + merchant % 40,
            "Errors?": rows.pick(None, "Insufficient Balance", "Bad PIN", p=[0.96, 0.03, 0.01]),
            "Is Fraud?": np.where(rows.fraud, "Yes", "No"),
        }
    ).sort_values(["User", "Card"])


def paysim():
    rows = Rows()
    before = rows.random.lognormal(8, 1, rows.size).round(2)
    return pd.DataFrame(
        {
            "step": np.sort(rows.numbers(30) * 24 + rows.random.normal(14, 4, rows.size).astype(int) % 24 + 1),
            "type": rows.pick("PAYMENT", "TRANSFER", "CASH_OUT", "DEBIT", "CASH_IN"),
            "amount": rows.amount,
            "nameOrig": [f"C{1231006815 + number * 977}" for number in range(rows.size)],
            "oldbalanceOrg": before,
            "newbalanceOrig": before - rows.amount,
            "nameDest": [f"C{553264065 + number * 131}" for number in rows.customer],
            "oldbalanceDest": rows.random.lognormal(8, 1, rows.size).round(2),
            "newbalanceDest": rows.random.lognormal(8, 1, rows.size).round(2),
            "isFlaggedFraud": (rows.fraud & (rows.amount > 400)).astype(int),
            "isFraud": rows.fraud.astype(int),
        }
    )


def banksim():
    rows = Rows()
    merchant = rows.numbers(50)
    text = {
        "customer": [f"C{1093826151 + number * 1009}" for number in rows.customer],
        "age": rows.customer % 7,
        "gender": rows.pick("M", "F"),
        "zipcodeOri": [28007] * rows.size,
        "merchant": [f"M{348934600 + number * 7919}" for number in merchant],
        "zipMerchant": [28007] * rows.size,
        "category": np.array(["es_transportation", "es_health", "es_food"])[merchant % 3],
    }
    text = {name: [f"'{value}'" for value in values] for name, values in text.items()}
    return pd.DataFrame({"step": rows.seconds // 86400, **text, "amount": rows.amount, "fraud": rows.fraud.astype(int)})


def acquirer_sample():
    """Nearly every card comes once. Users come back, and the fraudulent ones do so with new cards."""
    rows = Rows(3000, 20_000, 30)
    fraud = rows.random.random(rows.size) < 0.12
    user = np.where(fraud & (rows.random.random(rows.size) < 0.8), 30_000 + rows.seconds // 30_000, rows.customer)
    card = np.where(rows.random.random(rows.size) < 0.3, user, 40_000 + np.arange(rows.size))
    return pd.DataFrame(
        {
            "transaction_id": 21320398 + np.arange(rows.size)[::-1],
            "merchant_id": rows.numbers(2500) * 37,
            "user_id": user,
            "card_number": [f"{400000 + number % 700 * 131}******{number * 7 % 9973:04}" for number in card],
            "transaction_date": rows.time.dt.strftime("%Y-%m-%dT%H:%M:%S.812632"),
            "transaction_amount": rows.random.lognormal(6 + fraud * 0.7, 1).round(2),
            "device_id": rows.sometimes(rows.mostly(user * 3 + 1, 0.9), 0.75).astype("Int64"),
            "has_cbk": np.where(fraud, "TRUE", "FALSE"),
        }
    )[::-1]


def processor_export():
    """The label is a status, the card is its first and last digits, and much is filled in afterwards."""
    rows = Rows()
    status = np.where(rows.fraud, "Chargeback", rows.pick("Settled", "Refused", "Refunded", p=[0.85, 0.1, 0.05]))
    country = np.array(["NL", "DE", "FR", "GB"])
    return pd.DataFrame(
        {
            "Account Created": rows.signup.dt.strftime("%d/%m/%Y"),
            "User Agent": rows.pick(*AGENTS),
            "Psp Reference": tokens("P", range(rows.size)),
            "Creation Date": rows.time.dt.strftime("%d/%m/%Y %H:%M"),
            "Last Updated": (rows.time + pd.to_timedelta(1 + rows.numbers(20), "D")).dt.strftime("%d/%m/%Y %H:%M"),
            "Fee Amount": (rows.amount * 0.02).round(2),
            "Amount": rows.amount,
            "Currency": "EUR",
            "Status": status,
            "Card BIN": 400000 + rows.card % 80 * 113,
            "Card Last4": [f"{number * 7 % 9973:04}" for number in rows.card],
            "Shopper Name": [f"Holder {chr(65 + number % 26)}" for number in rows.customer],
            "Shopper Email": [f"holder{number}@mail.example" for number in rows.customer],
            "Shopper IP": ips(rows.mostly(rows.customer)),
            "Device Fingerprint": tokens("", rows.mostly(rows.customer)),
            "Issuer Country": country[rows.customer % 4],
            "Shopper Country": country[rows.mostly(rows.customer % 4)],
            "CVC Result": rows.pick("match", "failed", "not provided"),
            "Risk Score": rows.numbers(100),
            "Dispute Reason": rows.sometimes(np.where(rows.fraud, "No cardholder authorisation", None), 0.3),
            "Queue": rows.sometimes(np.where(rows.fraud, "B", None), 0.5),
        }
    )


def issuer_extract():
    """Abbreviated names, a date and a clock in digits, response codes, and the label as a report's date."""
    rows = Rows()
    code = np.where(rows.fraud, "00", rows.pick("00", "05", "51", p=[0.9, 0.05, 0.05]))
    return pd.DataFrame(
        {
            "TXNID": 10**8 + np.arange(rows.size),
            "ACCT_NBR": 7_000_000 + rows.customer,
            "PAN_HASH": tokens("", rows.card),
            "ACCT_OPEN_DT": rows.signup.dt.strftime("%Y-%m-%d"),
            "TRAN_DT": rows.time.dt.strftime("%Y%m%d").astype(int),
            "TRAN_TIME": rows.time.dt.strftime("%H%M%S").astype(int),
            "TRAN_AMT": rows.amount,
            "CREDIT_LIMIT": np.where(rows.numbers(100) == 0, "unknown", (1000 + rows.customer % 9 * 500).astype(str)),
            "RESP_CODE": code,
            "MID": rows.numbers(300) + 880_000,
            "TID": tokens("T", rows.numbers(900)),
            "POS_ENTRY_MODE_CODE": rows.pick(5, 7, 81, 90),
            "NUM_CARDS": 1 + rows.customer % 3,
            "FRAUD_REPORT_DT": (rows.time + pd.Timedelta(days=9)).dt.strftime("%Y-%m-%d").where(rows.fraud),
        }
    )


def unhelpful_names():
    """Only the values tell what most columns are."""
    rows = Rows()
    return pd.DataFrame(
        {
            "c_a": rows.signup,
            "c_b": rows.time,
            "c_c": [f"411111XXXXXX{number:04}" for number in rows.card],
            "c_d": ips(rows.mostly(rows.customer)),
            "c_e": [f"holder{number}@mail.example" for number in rows.customer],
            "c_f": tokens("d", rows.mostly(rows.customer)),
            "c_g": rows.pick(*AGENTS[:20]),
            "Betrag": [f"{amount:.2f}".replace(".", ",") for amount in rows.amount],
            "target": np.where(rows.fraud, "bad", "good"),
        }
    )
