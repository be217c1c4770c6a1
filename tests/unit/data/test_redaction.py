"""Secrets in URIs, and personal values in paths."""

import pytest

from fraudray import FraudrayError
from fraudray.data.storage.location import Location
from fraudray.data.storage.redaction import masked, shown_argument, without_secrets
from fraudray.data.storage.retries import with_retries

PASSWORDS = ["hush", "hu/sh", "/hush", "12/hush", "hu@sh", "hu+sh/x@y", "hu%2Fsh", "hu?sh=x", "hu#sh", "hu:sh"]
OPTIONS = "?region=us-east-1&endpoint_override=127.0.0.1:9&scheme=http"


@pytest.mark.parametrize("before", ["", "--history=", "Cannot parse '"])
@pytest.mark.parametrize("query", ["", OPTIONS, "?sv=2024&sig=to/ken+a@b%3D"])
@pytest.mark.parametrize("password", PASSWORDS)
def test_keys_and_tokens_are_taken_out(password, query, before):
    assert without_secrets(f"{before}s3://me:{password}@cards/dumps{query}") == f"{before}s3://cards/dumps"


@pytest.mark.parametrize(
    "text",
    [
        "abfss://cards@bank.dfs.core.windows.net/dumps",
        "s3://cards/at=12:30/a@b.csv",
        "s3://cards/part-?.csv",
        "/dumps/card_type=visa/date=2025-03-05/part-0.csv",
        "/dumps/export_20250305120008.csv",
        "/dumps/1741176000001.csv",
        "/dumps/part-00000-tid-4111111111111111-c000.csv",
        "card=pan",
    ],
)
def test_other_text_is_left_alone(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_need_not_be_escaped(password):
    location = Location.parse(f"s3://me:{password}@cards/dumps{OPTIONS}")
    plain = Location.parse(f"s3://me:{''.join(f'%{ord(c):X}' for c in password.replace('%2F', '/'))}@cards/x{OPTIONS}")
    assert str(location) == "s3://cards/dumps" and location.filesystem.equals(plain.filesystem)


@pytest.mark.parametrize(
    "uri", ["nosuch://me:hu/sh@cards/x", "nosuch://me:hu sh@cards/x", f"s3://cards/x{OPTIONS}&sig=hu sh"]
)
def test_a_refused_uri_is_shown_without_its_secret(uri):
    with pytest.raises(FraudrayError, match="://cards/x") as refusal:
        Location.parse(uri)
    assert "hu" not in str(refusal.value)


def test_a_librarys_error_loses_its_token():
    def fail():
        raise FileNotFoundError("No blob at https://bank.blob.core.windows.net/cards?sv=1&sig=hush")

    with pytest.raises(FileNotFoundError, match=r"windows.net/cards$"):
        with_retries(fail, "abfs://cards")


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/in/cc_num=60416207185/a.csv", "/in/cc_num=***/a.csv"),
        ("Email=a%40b.org/a.csv", "Email=***/a.csv"),
        ("/in/name=Ann O'Neil", "/in/name=***"),
        ("/in/TOK=ab12/a.csv", "/in/TOK=***/a.csv"),
        ("/in/4111111111111111/card4111-1111-1111-1111.csv", "/in/***/card***.csv"),
        ("/in/9999000000000483.csv", "/in/***.csv"),
        ("/in/ref=3782%20822463%2010005/a.csv", "/in/ref=***/a.csv"),
    ],
)
def test_what_is_personal_is_masked(path, shown):
    assert masked(path, ["tok"]) == shown


def test_a_uri_with_a_space_loses_its_keys_in_a_command():
    assert shown_argument("--out=s3://lake/card dumps?secret_key=SECRET") == "--out=s3://lake/card%20dumps"
