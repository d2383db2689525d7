import pytest

from tests.native.table import SHAPES, field_for, layer_named


@pytest.fixture(params=SHAPES)
def name(request):
    return request.param


@pytest.fixture
def layer(name, seeded):
    return layer_named(name)


@pytest.fixture
def u(name, seeded):
    return field_for(name)
