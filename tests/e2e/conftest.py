import pytest
from support import CORPUS, ODD_MODELS


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("../shared/corpus is not here")
    return CORPUS


@pytest.fixture(scope="session")
def odd_models():
    if not ODD_MODELS.is_dir():
        pytest.skip("../shared/odd-models is not here")
    return ODD_MODELS
