import pytest
import torch

from detectron2_ext.engine.passes import Passes


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("two_threads")
def test_overlapped_passes_give_the_same_gradients():
    gradients = []
    for overlap in (False, True):
        weight, passes = torch.ones(50, requires_grad=True), Passes(overlap)
        torch.manual_seed(0)
        results = [
            passes.run(lambda w=weight, i=i: ((w * torch.randn(50)).exp().sum(), i)) for i in range(20)
        ]
        passes.wait()
        assert results == list(range(20)) and bool(passes.pools) == overlap
        gradients.append(weight.grad)
    assert torch.equal(*gradients)


@pytest.mark.usefixtures("two_threads")
def test_a_failed_backward_pass_is_not_lost():
    passes = Passes(overlap=True)
    passes.run(lambda: (torch.ones(()), None))
    with pytest.raises(RuntimeError, match="does not require grad"):
        passes.wait()
