import torch

from helios.models.backbone import ClipTokenGradient, ViTBackbone


def test_token_gradient_is_clipped_to_twice_the_median_norm():
    tokens, gradient = torch.zeros(1, 5, 2, requires_grad=True), torch.tensor([1.0, 1, 1, 1.5, 100]).view(1, 5, 1)
    ClipTokenGradient.apply(tokens).backward(gradient.expand(1, 5, 2))
    torch.testing.assert_close(tokens.grad[0, :, 0], torch.tensor([1, 1, 1, 1.5, 2]))


def test_regularized_vit_has_the_same_features_and_a_gradient_that_descends():
    torch.manual_seed(0)
    backbone = ViTBackbone("test_vit")
    image = torch.rand(1, 3, 32, 64, requires_grad=True)
    features = backbone.copy_with_regularized_gradient()(image)[-1], backbone(image)[-1]
    torch.testing.assert_close(*features)
    direction = torch.randn_like(features[0])
    regularized, exact = (torch.autograd.grad(x, image, direction)[0].flatten() for x in features)
    assert torch.cosine_similarity(regularized, exact, 0) > 0.5 and not torch.equal(regularized, exact)
