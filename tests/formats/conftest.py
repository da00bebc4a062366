import tarfile
from pathlib import Path

import pytest


def unpack(version, folder):
    with tarfile.open(Path(__file__).parent / f"format-{version}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture(params=[1, 2, 3], ids="format {}".format)
def stored(request, tmp_path):
    return unpack(request.param, tmp_path)


@pytest.fixture
def format_1(tmp_path):
    return unpack(1, tmp_path)


@pytest.fixture
def format_2(tmp_path):
    return unpack(2, tmp_path)


@pytest.fixture
def format_3(tmp_path):
    return unpack(3, tmp_path)
