"""A card gives the CPU's values. A real card passes these too, but they are here for the simulated one."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and VRAMLAB_TEST_GPU=1")


def attention(x, **options):
    heads = x.reshape(1, 4, 16, 16)
    return F.scaled_dot_product_attention(heads, heads.flip(1), heads.sin(), **options)


WORK = {
    "numbers": lambda x: (1 - x * 2.5) / 3 + 10_000 ** x.sigmoid() + x.long() * 0.5,
    "a size that is a count": lambda x: x[x > 0].sum() + x.nonzero().sum() + x.round().long().unique().sum(),
    "a count in the backward pass": lambda x: x.masked_scatter(x > 0, x.flatten().cos()),
    "in place": lambda x: x.clone().addmm_(x, x).index_add_(0, torch.tensor([0, 0], device=x.device), x[:2]),
    "sorting": lambda x: x.sort(descending=True).values.cumsum(0) + x.topk(3).indices.sum(),
    "norms": lambda x: F.rms_norm(x, [32], x[0]) * F.layer_norm(x, [32], x[1], x[2]),
    "convolution": lambda x: F.conv1d(x[None], x[:4, :, None]),
    "causal attention": lambda x: attention(x, is_causal=True),
    "attention with a trained bias": lambda x: attention(x, attn_mask=x[:16, :16].clone()),
}


@pytest.mark.parametrize("name", WORK)
def test_an_operator_and_its_gradient(name):
    def on(device):
        x = torch.randn(32, 32, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
        result = WORK[name](x)
        result.square().mean().backward()
        return result.detach().cpu(), x.grad.cpu()

    torch.testing.assert_close(on("cuda"), on("cpu"), rtol=1e-3, atol=1e-3)


def test_attention_in_16_bits_when_nothing_trains():
    x = torch.randn(32, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(attention(x.half().cuda()).float().cpu(), attention(x), rtol=0.01, atol=0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_two_updates_of_a_llama(dtype):
    def losses_on(device, dtype):
        torch.manual_seed(0)
        shape = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2, "num_hidden_layers": 2}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=500, **shape)).to(device)
        optimizer, tokens = torch.optim.AdamW(model.parameters(), fused=True), torch.randint(500, (2, 64)).to(device)
        for _ in range(3):
            with torch.autocast(device, dtype, enabled=dtype != torch.float32):
                loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            yield loss.item()

    assert list(losses_on("cuda", dtype)) == pytest.approx(list(losses_on("cpu", torch.float32)), rel=1e-3)


@pytest.mark.parametrize("drop", [lambda x: F.dropout(x, 0.5), lambda x: attention(x, dropout_p=0.5)])
def test_dropout_follows_the_seed_and_checkpointing_repeats_it(drop):
    def gradient(seed, run):
        torch.manual_seed(seed)
        x = torch.linspace(-1, 1, 1024, device="cuda").requires_grad_()
        run(x).square().sum().backward()
        return x.grad

    torch.testing.assert_close(gradient(0, lambda x: checkpoint(drop, x, use_reentrant=False)), gradient(0, drop))
    assert not torch.allclose(gradient(0, drop), gradient(1, drop))


def test_attentions_backward_pass_drops_the_scores_that_its_forward_pass_dropped():
    query, value = torch.randn(2, 1, 2, 16, 16, device="cuda")
    output = F.scaled_dot_product_attention(query, query, value.requires_grad_(), dropout_p=0.5)
    output.sum().backward()
    torch.testing.assert_close((value.grad * value).sum(), output.sum(), rtol=1e-3, atol=1e-3)  # it is linear in value


def test_a_triton_kernel():
    global tl, expm1  # Triton looks for these names among the module's
    import triton
    import triton.language as tl
    from triton.language.extra.libdevice import expm1

    @triton.jit
    def row_sums(rows, sums, width: tl.constexpr):
        row = tl.program_id(0)
        tl.store(sums + row, tl.sum(expm1(tl.load(rows + row * width + tl.arange(0, width)))))

    for width in (64, 128):  # the second is compiled after the first has run
        x, sums = torch.randn(8, width, device="cuda"), torch.empty(8, device="cuda")
        row_sums[(8,)](x, sums, width)
        torch.testing.assert_close(sums, x.expm1().sum(1))
