"""A module is read as the function that it computes, or is refused."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import lrlib
from lrlib.regions.reading import read_stack
from lrlib.regions.relu_stack import evaluate, gradients
from lrlib.spectral.factored import factored_mlp

BOX = np.array([[-1.0, 1.0]] * 2)
X = torch.linspace(-2, 2, 60, dtype=torch.float64).reshape(30, 2).sin()


class Custom(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.last, self.middle, self.first = layers()[::-2]
        self.run = forward

    def forward(self, x):
        return self.run(self, x)


class Doubled(nn.Linear):
    def forward(self, x):
        return F.linear(x, 2 * self.weight, self.bias)


class Squashed(lrlib.RandomFeatureNetwork):
    def forward(self, x):
        return super().forward(x).tanh() + 1


def layers():
    return list(factored_mlp(2, 5, 5, 2))


def with_hook(hook):
    model = nn.Sequential(*layers())
    model[0].register_forward_hook(hook)
    return model


def with_module(module):
    return nn.Sequential(*layers()[:2], module, *layers()[2:])


def doubled():
    layer = Doubled(5, 5, device="meta")
    layer.weight, layer.bias = layers()[2].parameters()
    return with_module(layer)


ACCEPTED = {
    "nested": lambda: nn.Sequential(nn.Flatten(), nn.Sequential(*layers()), nn.Identity()),
    "leading, double and last ReLU": lambda: nn.Sequential(
        nn.ReLU(), *with_module(nn.ReLU()), nn.ReLU(inplace=True)
    ),
    "no ReLU": lambda: layers()[0],
    "dropout at rest": lambda: with_module(nn.Dropout()).eval(),
    "attributes out of order": lambda: Custom(lambda s, x: s.last(F.relu(s.first(x))).squeeze(-1)),
    "a layer used twice": lambda: Custom(
        lambda s, x: s.middle(s.middle(s.first(x.view(x.size(0), -1)).relu()).relu_())
    ),
    "a subclass of Linear": doubled,
    "weight normalisation": lambda: with_module(nn.utils.parametrizations.weight_norm(layers()[2])),
    "a hook that adds a ReLU": lambda: with_hook(lambda module, x, y: y.relu()),
    "Paper I": lambda: lrlib.LowRankMLP(lrlib.Architecture(2, 8, 3, 2)),
    "Paper II": lambda: lrlib.RandomFeatureNetwork(2, 8, 3),
    "a hook that doubles": lambda: with_hook(lambda module, x, y: y * 2),
    "scaled inputs": lambda: Custom(lambda s, x: s.first((x - torch.tensor([1, 2])) / 3).relu()),
    "a residual": lambda: Custom(lambda s, x: ((h := s.first(x)) + s.middle(h.relu())).relu()),
    "a residual in place": lambda: Custom(
        lambda s, x: s.middle(h := s.first(x).relu_()).add_(h).relu_()
    ),
    "a concatenated skip": lambda: Custom(
        lambda s, x: torch.cat([s.first(x).relu(), x], 1)[:, 2:].abs()
    ),
    "a product by hand": lambda: Custom(
        lambda s, x: (1 - x @ s.first.weight.T + s.first.bias).relu()
    ),
    "a ReLU that is not used": lambda: Custom(lambda s, x: [h := s.first(x), h.relu()][0]),
    "maximum": lambda: Custom(
        lambda s, x: torch.maximum(*s.first(x)[:, :4].chunk(2, 1)).clamp(max=1)
    ),
    "batch norm at rest": lambda: with_module(nn.BatchNorm1d(5, eps=0.5).double()).eval(),
    "LeakyReLU": lambda: with_hook(lambda module, x, y: nn.LeakyReLU(0.2, True)(y) + 1),
    "PReLU": lambda: with_hook(lambda module, x, y: nn.PReLU(5).double()(y) + 1),
    "Hardtanh and ReLU6": lambda: with_hook(lambda module, x, y: nn.ReLU6()(9 * nn.Hardtanh()(y))),
}
REFUSED = {
    "'tanh' in Tanh": lambda: with_module(nn.Tanh()),
    "'gelu' in GELU": lambda: with_module(nn.GELU()),
    "dropout in training mode": lambda: with_module(nn.Dropout()),
    "batch_norm in training mode": lambda: with_module(nn.BatchNorm1d(5).double()),
    "'mul'": lambda: with_hook(lambda module, x, y: y * y),
    "'div'": lambda: Custom(lambda s, x: torch.ones(2) / x),
    "rows that mix": lambda: Custom(lambda s, x: s.first(x - x.mean(0)).relu()),
    "mixes the rows": lambda: Custom(lambda s, x: x.sum(0).relu()),
    "'max'": lambda: Custom(lambda s, x: s.first(x).relu() if x.max() > 9 else s.first(x)),
    "'data'": lambda: Custom(lambda s, x: s.first(x.data)),
    "output of type tuple": lambda: Custom(lambda s, x: (s.first(x),)),
    "rounds the inputs": lambda: Custom(lambda s, x: s.first(x).to(torch.int64)),
    "change between calls": lambda: Custom(lambda s, x: F.linear(x, F.dropout(s.first.weight))),
    "differs from its to_sequential": lambda: Squashed(2, 8, 3),
    "the model said": lambda: with_module(layers()[0]),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_piecewise_affine_models_are_read_exactly(name):
    model = ACCEPTED[name]()
    stack, x = read_stack(model, BOX), X.clone().requires_grad_()
    y = model(x).reshape(len(x), -1)
    np.testing.assert_allclose(evaluate(stack, X.numpy()), y.detach(), atol=1e-13)
    expected = torch.autograd.grad(y[:, -1].sum(), x)[0]
    np.testing.assert_allclose(gradients(stack, X.numpy())[:, -1], expected, atol=1e-13)


@pytest.mark.parametrize("message", REFUSED)
def test_anything_else_is_refused_by_name(message):
    with pytest.raises(ValueError, match=message):
        read_stack(REFUSED[message](), BOX)


def test_the_model_and_the_global_generator_are_left_alone():
    norm = nn.BatchNorm1d(5).double()
    models = with_module(norm), REFUSED["change between calls"]()
    state = torch.get_rng_state()
    for model in models:
        with pytest.raises(ValueError, match="model must be"):
            read_stack(model, BOX)
    assert norm.training and norm.num_batches_tracked == 0
    assert torch.equal(state, torch.get_rng_state())


def test_weights_must_be_finite():
    model = nn.Sequential(*layers())
    model[2].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN or inf in layer 2"):
        read_stack(model, BOX)


def small_classifier():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        block = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        block += [nn.Conv2d(2, 3, 2), nn.LeakyReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        return nn.Sequential(*block, nn.Linear(3, 2)).eval(), torch.randn(3, 1, 7, 7)


def assert_affine_in_each_region(regions, function):
    """From a region's centre, its gradient must lead to the function's value on each of its edges."""
    (region, edge), ends = regions.boundaries(2).T, regions.faces(1).centres
    centres, slopes = regions.faces(2).centres[region], regions.gradients[region]
    rise = torch.einsum("nkd,nd->nk", slopes.reshape(len(region), -1, 2), ends[edge] - centres)
    torch.testing.assert_close(function(centres) + rise, function(ends[edge]), atol=1e-12, rtol=0)


def test_a_slice_through_an_image_classifier():
    model, (origin, *directions) = small_classifier()
    regions = lrlib.linear_regions(model, BOX, origin=origin, directions=directions)
    plane, model = torch.stack(directions).double(), model.double()
    assert_affine_in_each_region(regions, lambda t: model(origin + torch.tensordot(t, plane, 1)))


def test_gradients_may_be_switched_off():
    model = Custom(torch.no_grad()(lambda s, x: s.first(x).relu()))
    with torch.inference_mode():
        assert_affine_in_each_region(lrlib.linear_regions(model, BOX), model)


def test_pinned_inputs_are_biases():
    model, origin = factored_mlp(5, 6, 6, 2), torch.tensor([0.3, 0.0, -1.0, 0.0, 2.0]).double()
    found = lrlib.linear_regions(model, BOX, origin=origin, directions=[1, 3])
    model[0].bias.data += model[0].weight.data @ origin
    model[0].weight = nn.Parameter(model[0].weight[:, [1, 3]])
    torch.testing.assert_close(
        found.face_moments(), lrlib.linear_regions(model, BOX).face_moments()
    )
    assert_affine_in_each_region(found, model)  # The moments would not notice swapped axes.


@pytest.mark.parametrize("name", ["a residual", "a concatenated skip", "LeakyReLU", "maximum"])
def test_no_kink_is_missed(name):
    model = ACCEPTED[name]()
    assert_affine_in_each_region(lrlib.linear_regions(model, BOX), model)


@pytest.mark.parametrize("directions", [None, [0, 0], [0, 5], [[1.0, 0.0]] * 2])
def test_a_bad_slice_is_named(directions):
    with pytest.raises(ValueError, match="directions"):
        lrlib.linear_regions(factored_mlp(5, 2, 2), BOX, origin=[0.0] * 5, directions=directions)
