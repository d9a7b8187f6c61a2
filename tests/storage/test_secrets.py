import json

import pytest

from rlspark.runs.store.migrations.format3 import is_only_masked_otherwise
from rlspark.storage import changes as differences
from rlspark.storage.json_values import as_shown, decode, encode
from rlspark.storage.secrets import names_a_secret, without_credentials


def changes(*arguments):
    """Those that a resume refuses."""
    return [each for each in differences.changes(*arguments) if not is_only_masked_otherwise(each)]


def test_what_counts_as_a_secret():
    secrets = ["password", "API_KEY", "apikey", "accessToken", "db_secret", "hf_token", "token", "secret_end_token"]
    plain = ["mass", "keyframe", "max_tokens", "author", "observation_key", "bypass", "pad_token", "eosToken"]
    secrets += ["account_key", "wandb_key", "api_keys", "secrets", "authtoken", "hf_token_ro", "dbpassword"]
    plain += ["sort_key", "token_dim", "pad_token_id", "tokens", "secretary"]
    secrets += ["openai_key", "anthropicKey", "key", "db_pass", "SMTP_PASS", "jwt", "cookie", "X-Api-Key", "--password"]
    plain += ["low_pass", "obs_keys", "monkey", "passive", "compass", "path", "pwm", "goal_key", "key_frame"]
    secrets += ["secretkey", "openaikey", "openai_keys", "openai_key_prod", "token_github", "key_b64", "smtppass"]
    plain += ["passes", "tokenizer", "qpos_key", "key_bodies", "robot_keys", "pass_reward"]
    assert [name for name in secrets + plain if names_a_secret(name)] == secrets


def test_credentials_are_masked_in_text():
    assert without_credentials("sftp://me:p@ss@host/a?x=1&sig=abc") == "sftp://***@host/a?x=1&sig=***"
    assert without_credentials("http://host/?pad_token=0&token=abc") == "http://host/?pad_token=0&token=***"
    assert without_credentials("No /me:pw@host/a?code=7", "sftp://me:pw@host/a?code=7") == "No /***@host/a?***"
    assert without_credentials("s3://AKIA:ab/cd@bucket/r") == "s3://***@bucket/r"
    assert without_credentials("abfss://me:pw@acct/r?sig=abc") == "abfss://***@acct/r?sig=***"
    assert without_credentials("sim --db-pass 'a b' --steps 3") == "sim --db-pass *** --steps 3"


@pytest.mark.parametrize(
    "value",
    [
        {"openai_key": "CANARY"},
        {"headers": {"Cookie": "id=CANARY"}},
        [("authorization", "CANARY")],
        [(b"x-api-key", "CANARY")],
        [{"name": "DB_PASS", "value": "CANARY"}],
        ["simulator", "--password", "CANARY"],
        ["simulator", "--token=CANARY"],
        "simulator --api-key CANARY",
        "AccountKey=CANARY;AccountName=robots",
        "Driver=x;Pwd={CANARY;CANARY}",
        {"https://me:CANARY@host": 1},
        *("https:/me:CANARY@host/maps", "me:CANARY@tcp(host:3306)/db", "jdbc:oracle:thin:me/CANARY@host"),
        *("curl -u me:CANARY host", "[db]\npassword = CANARY", "<login><password>CANARY</password></login>"),
        "https://hooks.slack.com/services/T0/B0/CANARY",
        "sig=CANARY&sv=2024-11-04",
        "https://host/?subscriptionkey=CANARY",
        "Bearer CANARY",
        "Accept: */*\nAuthorization: Basic CANARY",
        '{"client_secret": "a CANARY"}',
        "sk-" + "CANARY" * 4,
        "eyJhbGciOiJIUzI1NiJ9.CANARYCANARY.CANARY",
        "-----BEGIN PRIVATE KEY-----\nCANARY\n-----END PRIVATE KEY-----",
    ],
)
def test_a_secret_is_neither_recorded_nor_shown_wherever_it_stands(value):
    assert "CANARY" not in json.dumps(encode(value, "extra")) + as_shown("extra", value)
    assert not list(changes("extra", value if isinstance(value, str) else encode(value), encode(value)))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("terrain", "abfss://easy@acct.dfs.core.windows.net/maps"),
        ("terrain", "wasbs://$web@acct.blob.core.windows.net"),
        ("out", "hdfs://host:8020/run@2"),
        ("actor_obs", ["secret", "x"]),
        ("command", ["simulator", "--steps", "5000", "sk-learn"]),
        ("cookies", 5),
        ("heights", "hf_terrain_Rough_level_3_big.png"),
        ("advice", "Give --env-arg jwt=VALUE, or jwt=... in Python"),
    ],
)
def test_what_is_no_secret_is_recorded(name, value):
    assert decode(encode(value, name)) == value


def test_a_container_that_an_earlier_version_masked_is_no_change_and_another_account_is():
    recorded = {"$withheld": "abfss://***@acct/maps"}
    assert not list(changes("terrain", recorded, encode("abfss://easy@acct/maps")))
    assert list(changes("terrain", recorded, encode("abfss://easy@other/maps")))
    assert list(changes("terrain", *map(encode, ("abfss://easy@acct/maps", "abfss://hard@acct/maps"))))
