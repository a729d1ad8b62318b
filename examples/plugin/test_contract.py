import pytest

from tailwise.testing import check_contract


@pytest.mark.parametrize(
    "settings",
    [{"model.backbone": "markov"}, {"model.method": "offset"}, {"model.loss": "hinge"}, {"model.reranker": "head_tax"}],
)
def test_contract(settings):
    check_contract(settings)
