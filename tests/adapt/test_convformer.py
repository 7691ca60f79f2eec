import pytest
import timm
import torch
from samples import small_convformer

import normvit


def test_convformer_s18_converts_exactly_and_fades_to_an_ordinary_mvformer():
    convformer, x = timm.create_model("convformer_s18").eval(), torch.randn(2, 3, 96, 128)
    with torch.no_grad():
        for name, parameter in convformer.named_parameters():
            parameter.add_(0.1 * torch.randn_like(parameter) if parameter.dim() <= 1 or "dwconv" in name else 0)
        model, wanted = normvit.from_convformer(convformer), convformer(x)
        for backend in ("auto", "reference"):
            with normvit.backend(backend):
                torch.testing.assert_close(model(x), wanted, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(normvit.optimize(model)(x), wanted, atol=1e-4, rtol=1e-4)
        nearly = normvit.fade_remainder(model, 1e-7)(x)
        plain = timm.create_model("mvformer_t", norm_eps=1e-6).eval()
        plain.load_state_dict(normvit.fade_remainder(model, 0).state_dict())
        torch.testing.assert_close(plain(x), nearly, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(nearly, wanted, atol=1e-2)


def test_each_filter_goes_to_the_group_that_fits_it():
    convformer = small_convformer()
    filters = convformer.stages[1].blocks[0].token_mixer.dwconv.weight.data
    filters[1::4] = torch.nn.functional.pad(torch.randn(4, 1, 3, 3), [2] * 4)
    filters[2::4] = torch.randn(4, 1, 7, 1) * torch.randn(4, 1, 1, 7)
    remainder = normvit.from_convformer(convformer).stages[1].blocks[0].token_mixer.remainder.weight
    assert remainder.abs().max() < 1e-6


@pytest.mark.parametrize("name", ["act1", "filters.local", "filters.local.0", "remainder"])
def test_a_hook_in_a_converted_mixer_is_called(backend, name):
    mixer, calls = normvit.from_convformer(small_convformer()).stages[0].blocks[0].token_mixer, []
    mixer.get_submodule(name).register_forward_hook(lambda *_: calls.append(name))
    mixer(torch.randn(1, 5, 5, mixer.pwconv1.in_features))
    assert calls == [name]


def test_another_model_is_refused():
    for name in ("test_resnet", "caformer_s18"):
        with pytest.raises(normvit.NormvitError, match="ConvFormer"):
            normvit.from_convformer(timm.create_model(name))
