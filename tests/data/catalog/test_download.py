import socket
from hashlib import sha256

import pytest

from regsweep_data.catalog import download
from regsweep_data.catalog.files import FILES
from regsweep_data.dataset import DataError, DataUnavailableError
from tests.data.helpers import load_test_dataset

CONTENT = "\n".join(str(value * value % 17) for value in range(60)).encode()


@pytest.fixture(autouse=True)
def mock_waves_file(monkeypatch, tmp_path, web):
    """Substitute CONTENT for waves.dat, with a mirror on loopback and an empty cache."""
    monkeypatch.setitem(FILES, "waves.dat", FILES["waves.dat"]._replace(sha256=sha256(CONTENT).hexdigest()))
    monkeypatch.setattr(download, "get_cache_directory", lambda: tmp_path / "cache")
    monkeypatch.setenv("REGSWEEP_DATA_URL", f"http://{web.host}")
    monkeypatch.delenv("REGSWEEP_DATA_DIR", raising=False)


def test_download_is_cached_and_repeated_if_the_cache_is_corrupt(web, tmp_path):
    web.files["waves.dat"] = CONTENT
    assert not download.is_available_locally("waves.dat")
    first = load_test_dataset("waves")
    assert load_test_dataset("waves").content_hash == first.content_hash
    assert download.is_available_locally("waves.dat")
    assert len(web.requests) == 1
    (tmp_path / "cache/waves.dat").write_bytes(CONTENT[:-9])
    assert load_test_dataset("waves").content_hash == first.content_hash
    assert len(web.requests) == 2


def test_download_with_wrong_checksum_is_discarded(web, tmp_path):
    web.files["waves.dat"] = CONTENT + b"\n1"
    with pytest.raises(DataUnavailableError, match="checksum"):
        load_test_dataset("waves")
    assert not list((tmp_path / "cache").iterdir())


def test_the_data_directory_is_verified_and_never_written(web, tmp_path, monkeypatch):
    directory = tmp_path / "data"
    directory.mkdir()
    monkeypatch.setenv("REGSWEEP_DATA_DIR", str(directory))
    web.files["waves.dat"] = CONTENT
    assert load_test_dataset("waves").metadata.row_count == 53
    assert not list(directory.iterdir())

    (directory / "waves.dat").write_bytes(b"1\n2\n")
    with pytest.raises(DataError, match="checksum"):
        load_test_dataset("waves")
    assert (directory / "waves.dat").read_bytes() == b"1\n2\n"

    (directory / "waves.dat").write_bytes(CONTENT)
    (tmp_path / "cache/waves.dat").unlink()
    assert load_test_dataset("waves").metadata.row_count == 53
    assert len(web.requests) == 1


@pytest.mark.parametrize("listening", [True, False])
def test_download_error_gives_the_url_and_redacts_credentials(web, monkeypatch, listening, capfd):
    monkeypatch.setenv("REGSWEEP_DATA_URL", f"http://ann:hunter2@{web.host if listening else '127.0.0.1:9'}/")
    with pytest.raises(DataUnavailableError, match="REGSWEEP_DATA_DIR") as caught:
        load_test_dataset("waves")
    assert FILES["waves.dat"].url in str(caught.value)
    assert "hunter2" not in str(caught.value) + "".join(capfd.readouterr())


def test_host_is_not_retried_after_a_timeout(monkeypatch):
    monkeypatch.setattr(download, "TIMEOUTS", (1.1, 1.1))
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("REGSWEEP_DATA_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        for name in ("waves", "kobe"):
            with pytest.raises(DataUnavailableError):
                load_test_dataset(name)
        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()
