from pathlib import Path

import gdown
import pooch
import pytest

from uda_lightning.data import Domain
from uda_lightning.data.benchmarks.download import fetch, google_drive
from uda_lightning.data.benchmarks.images import OfficeHome
from uda_lightning.errors import DataError


def test_a_failed_download_gives_its_cause(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("Failed to retrieve file url:\n\n\tToo many users have downloaded this file.")

    monkeypatch.setattr(gdown, "download", refuse)
    with pytest.raises(DataError, match=r"failed \(RuntimeError: Failed to retrieve file url: Too many users"):
        fetch(google_drive("set.zip", "id"), Path("root"), allowed=True)


def test_office_home_is_asked_for_with_its_key_and_a_web_page_is_not_kept(monkeypatch):
    asked = []

    def serve_a_page(url, known_hash, name, folder, **_):
        asked.append(url)
        Path(folder, name).write_text("<!DOCTYPE html><html>Quota exceeded</html>")

    monkeypatch.setattr(pooch, "retrieve", serve_a_page)
    monkeypatch.setattr(gdown, "download", None)  # it would drop the key
    with pytest.raises(DataError, match="a web page in place of the file"):
        OfficeHome(root="root").catalog(Domain.SOURCE)
    assert len(asked) == 1 and "&resourcekey=0-" in asked[0] and not list(Path("root").rglob("*.zip"))
