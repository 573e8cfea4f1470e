"""Backpropagation through a very wide network with frozen features, a block of neurons at a time.

At a low rank a neuron costs little arithmetic, and the time goes into moving its activations to
and from memory. A block's activations stay in the cache. They are computed again on the way back,
which costs less than fetching them.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from lrlib._torch import gate_
from lrlib.spectral._backprop import Backprop


class BlockBackprop(Backprop):
    """The gradient of :class:`Backprop`, in memory of ``block * m`` and not ``width * m``."""

    def __init__(
        self, model: nn.Sequential, x: Tensor, y: Tensor, metric: Tensor | None, block: int
    ) -> None:
        self._block = block
        super().__init__(model, x, y, metric)

    def _plan(self, model: nn.Sequential, x: Tensor) -> tuple[Tensor, Tensor]:
        h = x.new_ones(x.shape[1] + 1, len(x))  # The last row multiplies the biases.
        self._inputs = h[:-1].copy_(x.T)
        scratch = x.new_empty(2, self._block, len(x))
        delta = None
        for features, channels in _layers(model):
            h, delta = self._plan_layer(features, channels, h, delta, scratch)
        assert delta is not None
        return h, delta

    def _plan_layer(
        self,
        features: nn.Linear,
        channels: nn.Linear,
        h: Tensor,
        below: Tensor | None,
        scratch: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Plan one layer; return the buffers of its channels and of the gradient there."""
        mixers = torch.cat([features.weight, features.bias[:, None]], dim=1)
        weight, gradient = self.views[channels.weight]
        out, delta = h.new_ones(len(weight) + 1, h.shape[1]), h.new_empty(len(weight), h.shape[1])
        back: list[Callable[[], object]] = []
        blocks = (part.split(self._block) for part in (mixers, weight.T, gradient.T))
        for index, (L, w, g) in enumerate(zip(*blocks, strict=True)):
            active, signal = scratch[:, : len(L)]
            keep = min(index, 1)  # The first block overwrites a sum, and the others add to it.
            fire = [partial(torch.mm, L, h, out=active), active.relu_]
            self._forward += [*fire, partial(out[:-1].addmm_, w.T, active, beta=keep)]
            back += [*fire, partial(torch.mm, delta, active.T, out=g.T)]
            if below is not None:
                spread = torch.mul if len(weight) == 1 else torch.mm
                back.append(partial(spread, w, delta, out=signal))
                back.append(partial(gate_, signal, active))
                back.append(partial(below.addmm_, L[:, :-1].T, signal, beta=keep))
        self._backward += reversed(back)
        products = 2 * weight.numel()  # Counted as Backprop counts them, without the repeats.
        if below is not None:
            products += weight.numel() + 2 * features.weight.numel()
        self.arithmetic += 2 * products * h.shape[1]
        return out, delta


def _layers(model: nn.Sequential) -> list[tuple[nn.Linear, nn.Linear]]:
    """Return each layer's frozen features and trained channels, or say that the model has others."""
    modules, found = list(model), []
    for start in range(0, len(modules), 3):
        layer = modules[start : start + 3]
        trained = [[weight.requires_grad for weight in module.parameters()] for module in layer]
        match layer, trained:
            case (
                [nn.Linear() as features, nn.ReLU(), nn.Linear() as channels],
                [[False, False], [], [True]],
            ):
                found.append((features, channels))
            case _:
                raise ValueError(
                    "block needs the to_sequential() of a RandomFeatureNetwork with biases and "
                    f"frozen features; got {layer}"
                )
    return found
