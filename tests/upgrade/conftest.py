import pytest

from tests.support.releases import format_one_source


@pytest.fixture(scope="session")
def format_one(tmp_path_factory):
    return format_one_source(tmp_path_factory.mktemp("format-1"))
