"""A failure of credentials is named, and is over as soon as they are back."""

import google.auth
import pytest
from google.oauth2.credentials import Credentials

import scripted_gcs
import stores
from dctshield_transforms.storage import StorageError, Store


def test_gcs_is_never_read_anonymously_unasked(monkeypatch):
    def absent(**options):
        raise google.auth.exceptions.DefaultCredentialsError("none")

    monkeypatch.setattr(google.auth, "default", absent)
    monkeypatch.setattr("gcsfs.credentials.GoogleCredentials.tokens", {})
    with scripted_gcs.serving("photos") as gcs:
        gcs.put("photos/a.jpg", b"photo")
        store = Store({"endpoint_url": gcs.options["endpoint_url"]})
        with pytest.raises(StorageError, match=r'no Google credentials.*"token": "anon"') as raised:
            store.read("gs://photos/a.jpg")
        assert raised.value.kind == "forbidden"

        monkeypatch.setattr(google.auth, "default", lambda **_: (Credentials("made-up"), "test"))
        assert store.read("gs://photos/a.jpg") == b"photo"
        assert store._backend("gs://photos").fs.credentials.credentials.token == "made-up"


def test_an_s3_client_without_credentials_is_not_kept(monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    with stores.s3() as emulator:
        options = dict(emulator.options)
        key, secret = options.pop("key"), options.pop("secret")
        store = Store(options)
        with pytest.raises(StorageError, match="credentials") as raised:
            store.write(f"{emulator.url}/a", b"photo")
        assert raised.value.kind == "forbidden"

        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        store.write(f"{emulator.url}/a", b"photo")
        assert store.read(f"{emulator.url}/a") == b"photo"
