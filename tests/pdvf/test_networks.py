import torch as th

from sb3_robust.pdvf.networks import (
    LeastSquaresEncoder,
    LinearDecoder,
    QuadraticValue,
    SetEncoder,
    solve_ridge_regression,
)


def test_closed_form_matches_dense_search_on_unit_sphere():
    th.manual_seed(0)
    value_function, contexts, reference_embedding = QuadraticValue(5, 4), th.randn(6, 5), th.randn(4)
    embeddings, maxima = value_function.find_best_embeddings(contexts, reference_embedding)
    th.testing.assert_close(value_function(contexts, embeddings), maxima)
    assert (embeddings @ reference_embedding >= 0).all()
    candidate_embeddings = th.nn.functional.normalize(th.randn(20_000, 4), dim=1)
    for context, maximum in zip(contexts, maxima, strict=True):
        assert 0.97 * maximum < value_function(context[None], candidate_embeddings).max() <= maximum * (1 + 1e-6)


def test_set_encoder_is_invariant_to_order_and_padding():
    th.manual_seed(0)
    encoder, input_sets = SetEncoder(3, 8), th.randn(2, 5, 3)
    padded_sets, permutation = th.cat([input_sets, th.full((2, 4, 3), th.nan)], dim=1), th.randperm(9)
    th.testing.assert_close(encoder(padded_sets[:, permutation], (permutation < 5).expand(2, -1)), encoder(input_sets))
    assert not th.allclose(encoder(input_sets[:, :4]), encoder(input_sets), atol=1e-3)


def test_set_encoder_returns_unit_vectors():
    th.testing.assert_close(SetEncoder(3, 8)(th.randn(2, 5, 3)).norm(dim=1), th.ones(2))


def test_ridge_regression_equals_closed_form():
    generator = th.Generator().manual_seed(0)
    inputs, targets = th.randn(20, 5, 8, generator=generator), th.randn(20, 5, 2, generator=generator)
    expected = th.linalg.solve(inputs.mT @ inputs + 0.5 * th.eye(8), inputs.mT @ targets)
    th.testing.assert_close(solve_ridge_regression(inputs, targets, 0.5), expected, atol=1e-4, rtol=0)


def test_least_squares_encoder_inverts_decoder_and_ignores_masked_elements():
    th.manual_seed(0)
    decoder, inputs, embeddings = LinearDecoder(3, 2, 4), th.randn(5, 500, 3), th.randn(5, 2)
    sets = th.cat([inputs, decoder(inputs, embeddings[:, None])], dim=2)
    mask = (th.arange(500) < 400).expand(5, -1)
    sets[~mask] = 9.0
    th.testing.assert_close(LeastSquaresEncoder(decoder, 3)(sets, mask), embeddings, atol=0.05, rtol=0)
