import pytest
import torch

from cpe_core.cpu.dense import Dense


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("reuse", [False, True])
def test_values_and_accumulated_gradients_are_a_linear_layers(dtype, reuse):
    torch.manual_seed(0)
    layer = Dense(600, 1100)
    weight, bias = (p.detach().clone().requires_grad_() for p in layer.parameters())
    tolerance = {"rtol": 0.02, "atol": 0.05} if dtype == torch.bfloat16 else {"rtol": 1e-4, "atol": 1e-5}
    for _ in range(3):  # the first pass makes the gradient that the others add to
        x, probe = torch.randn(9, 600).to(dtype).requires_grad_(), torch.randn(9, 1100).to(dtype)
        plain = x.detach().requires_grad_()
        found, expected = (
            layer(x.clone(), reuse),
            torch.nn.functional.linear(plain, weight.to(dtype), bias.to(dtype)).relu(),
        )
        found.backward(probe)
        expected.backward(probe)
        ours, theirs = (
            (found, x.grad, layer.weight.grad, layer.bias.grad),
            (expected, plain.grad, weight.grad, bias.grad),
        )
        torch.testing.assert_close(ours, theirs, **tolerance)
