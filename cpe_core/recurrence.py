"""E independent layers run as one batch. Proposals are the last axis, so every gate is contiguous."""

from typing import Literal

import torch
from torch import Tensor, nn

type Cell = Literal["lstm", "gru", "rnn"]


class Linears(nn.Module):
    """E linear layers: [E, inputs, N] -> [E, outputs, N].

    `count` is E. Weights start uniform within `bound`, by default that of nn.Linear.
    """

    def __init__(self, count: int, inputs: int, outputs: int, bound: float | None = None):
        super().__init__()
        bound = bound or inputs**-0.5
        self.weight = nn.Parameter(torch.empty(count, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(count, outputs, 1).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight, x)


class Recurrences(nn.Module):
    """E one-layer networks with the equations and gate order of nn.LSTM, nn.GRU or nn.RNN.

    `count` is E, `inputs` the width of a step, `hidden` that of a state, M, and `cell` picks the equations.
    """

    def __init__(self, count: int, inputs: int, hidden: int, cell: Cell):
        super().__init__()
        self.cell, self.hidden = cell, hidden
        gates = {"lstm": 4, "gru": 3, "rnn": 1}[cell] * hidden
        self.from_input = Linears(count, inputs, gates, hidden**-0.5)
        self.from_state = Linears(count, hidden, gates, hidden**-0.5)

    def forward(self, steps: Tensor) -> list[Tensor]:
        """The state [E, M, N] after each of `steps` [T, E, inputs, N]."""
        state = memory = steps.new_zeros(steps.shape[1], self.hidden, steps.shape[3])
        # One product serves the input, the state and both biases wherever the cell only adds them.
        bias = self.from_input.bias + self.from_state.bias
        joint = torch.cat([self.from_input.weight, self.from_state.weight, bias], 2)
        one = torch.ones_like(state[:, :1])
        states = []
        for x in steps:
            if self.cell == "gru":
                (xr, xz, xn), (hr, hz, hn) = (
                    self.from_input(x).chunk(3, 1),
                    self.from_state(state).chunk(3, 1),
                )
                state = torch.lerp((xn + (xr + hr).sigmoid() * hn).tanh(), state, (xz + hz).sigmoid())
            elif self.cell == "lstm":
                i, f, g, o = (joint @ torch.cat([x, state, one], 1)).chunk(4, 1)
                memory = torch.addcmul(f.sigmoid() * memory, i.sigmoid(), torch.tanh(g))
                state = o.sigmoid() * torch.tanh(memory)
            else:
                state = torch.tanh(joint @ torch.cat([x, state, one], 1))
            states.append(state)
        return states
