import pytest


@pytest.fixture(scope="session")
def ray():
    pytest.fail("Unit tests run without Ray. Put this one in tests/integration/.")
