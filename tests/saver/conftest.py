import pytest

from anabranch.langgraph import AnabranchSaver


@pytest.fixture
def saver(main):
    return AnabranchSaver(main)
