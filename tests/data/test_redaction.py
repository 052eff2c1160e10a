import pytest

from regsweep_data.redaction import redact_credentials


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://ann:hunter2@host/a.csv", "https://host/a.csv"),
        ("https://token@host:8080/a.csv?signature=x&y=1", "https://host:8080/a.csv"),
        ("s3://key:se/cr+et@bucket/a", "s3://bucket/a"),
        ("http://ann:p@ss@host/a", "http://host/a"),
        ("zip://a.csv::https://ann:x@host/a.zip?k=1", "zip://a.csv::https://host/a.zip"),
        ("Tried http://a/b?k=1, then (tls://u:p@c:1).", "Tried http://a/b, then (tls://c:1)."),
        ("s3://bucket/me@work.csv, http://host:80/me@work.csv", None),
        ("abfs://results@account.dfs.core.windows.net/a", None),
        ("wasbs://results@account/a?sig=secret", "wasbs://results@account/a"),
        ("az://ann:secret@account/a", "az://account/a"),
        ("sftp://ann:secret@host:22/a", "sftp://host:22/a"),
        ("Did you mean ann@example.org?", None),
    ],
)
def test_credentials_are_redacted(text, expected):
    assert redact_credentials(text) == (expected or text)
