"""PD-VF's networks. The names of their submodules and buffers are ``state_dict`` keys, and cannot change."""

import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

_HIDDEN_SIZE, _ENCODER_HIDDEN_SIZE = 128, 64
_MAX_RESIDUAL_WEIGHT = 10.0


def create_network(input_size: int, output_size: int, hidden_size: int = _HIDDEN_SIZE) -> nn.Sequential:
    """Return an MLP with two hidden layers of ``hidden_size`` units."""
    return nn.Sequential(*create_mlp(input_size, output_size, [hidden_size, hidden_size], nn.SiLU))


class Standardizer(nn.Module):
    """Standardizes its input with the ``mean`` and ``std`` from ``fit_statistics``, and clips it to [-10, 10]."""

    mean: th.Tensor
    std: th.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", th.zeros(size))
        self.register_buffer("std", th.ones(size))

    def fit_statistics(self, samples: th.Tensor) -> None:
        """Estimate ``mean`` and ``std`` of each column of ``samples``. For a constant column, ``std`` is set to 1."""
        std = samples.std(dim=0)
        self.mean.copy_(samples.mean(dim=0))
        self.std.copy_(th.where(std > 1e-6, std, 1.0))

    def forward(self, values: th.Tensor) -> th.Tensor:
        return ((values - self.mean) / self.std).clamp(-10.0, 10.0)


class SetEncoder(nn.Module):
    """Maps a set to a unit vector by self-attention and mean pooling, ignoring element order and masked elements."""

    def __init__(self, n_features: int, embedding_size: int) -> None:
        super().__init__()
        hidden_size = _ENCODER_HIDDEN_SIZE
        # `element` encodes each element of a set independently.
        self.element = nn.Sequential(create_network(n_features, hidden_size, hidden_size), nn.LayerNorm(hidden_size))
        self.attention = nn.Linear(hidden_size, 3 * hidden_size)
        self.head = nn.Sequential(nn.LayerNorm(hidden_size), nn.Linear(hidden_size, embedding_size))

    def forward(self, sets: th.Tensor, mask: th.Tensor | None = None) -> th.Tensor:
        """Encode ``sets`` of shape ``(n_sets, n_elements, n_features)``. ``mask`` is ``False`` for padding elements."""
        if mask is None:
            mask = th.ones(sets.shape[:2], dtype=th.bool, device=sets.device)
        elements = self.element(sets.masked_fill(~mask[..., None], 0.0))
        queries, keys, values = self.attention(elements).chunk(3, dim=2)
        elements = elements + nn.functional.scaled_dot_product_attention(queries, keys, values, mask[:, None])
        means = (elements * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        return nn.functional.normalize(self.head(means), dim=1)


class MlpDecoder(nn.Sequential):
    """An MLP of the concatenation of an input and an embedding. Their leading axes are broadcast."""

    def __init__(self, input_size: int, embedding_size: int, output_size: int) -> None:
        super().__init__(*create_network(input_size + embedding_size, output_size))

    def forward(self, inputs: th.Tensor, embeddings: th.Tensor) -> th.Tensor:  # type: ignore[override]
        shape = th.broadcast_shapes(inputs.shape[:-1], embeddings.shape[:-1])
        return super().forward(th.cat([inputs.expand(*shape, -1), embeddings.expand(*shape, -1)], dim=-1))


class LinearDecoder(nn.Module):
    """
    An affine function of the embedding, whose coefficients an MLP computes from the input.

    A new combination of known embeddings therefore decodes to the same combination of their outputs.
    """

    def __init__(self, input_size: int, embedding_size: int, output_size: int) -> None:
        super().__init__()
        self.output_size = output_size
        self.network = create_network(input_size, output_size * (1 + embedding_size))

    def forward(self, inputs: th.Tensor, embeddings: th.Tensor) -> th.Tensor:
        intercepts, slopes = self.compute_coefficients(inputs)
        return intercepts + (slopes * embeddings[..., None, :]).sum(dim=-1)

    def compute_coefficients(self, inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Return the outputs for a zero embedding, and their Jacobians with respect to the embedding."""
        coefficients = self.network(inputs).unflatten(-1, (self.output_size, -1))
        return coefficients[..., 0], coefficients[..., 1:]


class LeastSquaresEncoder(nn.Module):
    """
    Maps a set of inputs and outputs of ``decoder`` to the embedding that explains them best, by ridge regression.

    ``weighting`` computes the weight of each residual from the input.
    """

    def __init__(self, decoder: LinearDecoder, input_size: int) -> None:
        super().__init__()
        self.decoder, self.input_size = decoder, input_size
        self.weighting = create_network(input_size, decoder.output_size, _ENCODER_HIDDEN_SIZE)

    def forward(self, sets: th.Tensor, mask: th.Tensor | None = None) -> th.Tensor:
        """Encode ``sets``. The arguments are those of :class:`SetEncoder`."""
        inputs, outputs = sets[..., : self.input_size], sets[..., self.input_size :]
        intercepts, slopes = self.decoder.compute_coefficients(inputs)
        # The bound on `weights` keeps the normal equations well-conditioned in float32.
        weights = _MAX_RESIDUAL_WEIGHT * self.weighting(inputs).sigmoid()
        weights = (weights if mask is None else weights * mask[..., None])[..., None]
        residuals = (outputs - intercepts)[..., None]
        solution = solve_ridge_regression((weights * slopes).flatten(1, 2), (weights * residuals).flatten(1, 2), 1.0)
        return solution[..., 0]


def solve_ridge_regression(inputs: th.Tensor, targets: th.Tensor, penalty: float) -> th.Tensor:
    """
    Return the ``x`` that minimizes ``|inputs @ x - targets|^2 + penalty * |x|^2``. Leading axes are batch axes.

    ONNX has no linear solver, so this is Gauss-Jordan elimination. A positive definite system needs no pivoting.
    """
    size = inputs.shape[-1]
    identity = th.eye(size, size + targets.shape[-1], device=inputs.device)
    system = inputs.mT @ th.cat([inputs, targets], dim=-1) + penalty * identity
    for index in range(size):
        column = system[..., index : index + 1]
        pivot_row = system[..., index : index + 1, :] / column[..., index : index + 1, :].clamp(min=penalty)
        system = system - column * pivot_row + identity[:, index : index + 1] * pivot_row
    return system[..., size:]


class QuadraticValue(nn.Module):
    """
    The value function of the ``"closed form"``: ``z^T A z`` for a policy embedding ``z``, with ``A = L L^T``.

    ``network`` computes the lower-triangular ``L`` from the context: the first observation and the dynamics embedding.
    """

    def __init__(self, context_size: int, embedding_size: int) -> None:
        super().__init__()
        self.embedding_size = embedding_size
        self.network = create_network(context_size, embedding_size**2)

    def forward(self, contexts: th.Tensor, embeddings: th.Tensor) -> th.Tensor:
        return (embeddings[:, None] @ self.compute_factors(contexts)).square().sum(dim=(1, 2))

    def find_best_embeddings(self, contexts: th.Tensor, reference: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """
        Return the unit embedding with the highest value for each row of ``contexts``, and that value.

        The sign of each embedding is chosen so that ``embedding @ reference >= 0``.
        """
        factors = self.compute_factors(contexts)
        eigenvalues, eigenvectors = th.linalg.eigh(factors @ factors.mT)
        embeddings = eigenvectors[..., -1]
        return th.where((embeddings @ reference)[:, None] < 0.0, -embeddings, embeddings), eigenvalues[:, -1]

    def compute_factors(self, contexts: th.Tensor) -> th.Tensor:
        """Return ``L`` for each row of ``contexts``."""
        return self.network(contexts).reshape(-1, self.embedding_size, self.embedding_size).tril()


class PolynomialValue(nn.Module):
    """
    The value function of the ``"archive"`` form: a polynomial of degree 2 in the whitened policy embedding.

    ``network`` computes the coefficients from the context: the first observation and the dynamics embedding.
    """

    #: The mean of the population's embeddings.
    center: th.Tensor
    whitening: th.Tensor
    #: The inverse of ``whitening``. Standard normal noise times this matrix has the covariance of the population's
    #: embeddings.
    spread: th.Tensor

    def __init__(self, context_size: int, embedding_size: int) -> None:
        super().__init__()
        self.network = create_network(context_size, 1 + embedding_size + embedding_size**2)
        self.register_buffer("center", th.zeros(embedding_size))
        self.register_buffer("whitening", th.eye(embedding_size))
        self.register_buffer("spread", th.eye(embedding_size))

    def fit_whitening(self, embeddings: th.Tensor) -> None:
        """Estimate the whitening transform from the population's ``embeddings``."""
        variances, principal_axes = th.linalg.eigh(th.atleast_2d(embeddings.T.cov()))
        # Clamping `variances` prevents `whitening` from amplifying principal axes with negligible variance.
        stds = variances.clamp(min=0.01 * variances[-1] + 1e-12).sqrt()
        self.center = embeddings.mean(dim=0)
        # A loaded buffer is contiguous, and another memory layout would round differently.
        self.whitening, self.spread = (principal_axes / stds).contiguous(), (principal_axes * stds).T.contiguous()

    def forward(self, contexts: th.Tensor, embeddings: th.Tensor) -> th.Tensor:
        return (self.network(contexts) * self._compute_monomials(embeddings)).sum(dim=1)

    def compute_value_matrix(self, contexts: th.Tensor, embeddings: th.Tensor) -> th.Tensor:
        """Return the value of each embedding in each context, with shape ``(len(contexts), len(embeddings))``."""
        return self.network(contexts) @ self._compute_monomials(embeddings).T

    def _compute_monomials(self, embeddings: th.Tensor) -> th.Tensor:
        linear_terms = 0.1 * (embeddings - self.center) @ self.whitening
        quadratic_terms = (linear_terms[:, :, None] * linear_terms[:, None]).flatten(1)
        return th.cat([th.ones_like(linear_terms[:, :1]), linear_terms, quadratic_terms], dim=1)
