import pytest

from tests.support.direct import Direct


@pytest.fixture
def world():
    """Without sockets, as `tests/switch_off.py` runs these tests many times over."""
    return Direct()


@pytest.fixture
async def served(start):
    return await start()
