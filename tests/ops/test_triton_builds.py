"""Every Triton kernel compiles for the T4, the A100 and the H100, which takes no card."""

import re
import subprocess
import sys

import pytest
import torch

from normvit.ops.launch import binorm, kernels, mvn, star_relu

triton = pytest.importorskip("triton")
T4_SHARED_MEMORY = 64 << 10


def launches(monkeypatch, dtype, shape):
    """What each op asks for, forward and backward."""
    gpu, asked = kernels("triton"), []
    for module in (gpu.binorm, gpu.mvn_forward, gpu.mvn_backward, gpu.mvn_views, gpu.star_relu):
        monkeypatch.setattr(module, "launch", lambda kernel, _, *values, **more: asked.append((kernel, values, more)))
    x, rows = torch.empty(shape, dtype=dtype, device="meta"), torch.empty(5, shape[-1], device="meta")
    for fixed, groups in ((None, 0), (rows[:2], -1)):
        _, *statistics = mvn.forward(x, rows, fixed, [1e-5] * 3, groups, "", "triton")
        mvn.backward(x, x, rows, fixed, *statistics, [1e-5] * 3, groups, "", "triton")
    gpu.mvn_track(statistics[1], 0.1, rows[0], rows[1])
    for op, inputs in ((star_relu, (x, rows[0])), (binorm, (x, x, x))):
        op.forward(*inputs, "triton")
        op.backward(x, *inputs, "triton")
    return asked


def compile_for(capability, kernel, values, constants):
    """With the types and alignments that a real launch would find."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import create_function_from_signature

    target = GPUTarget("cuda", capability, 32)
    backend = triton.compiler.make_backend(target)
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*values, **constants)
    options, *source = kernel._pack_args(backend, constants, *bound)
    return triton.compile(triton.compiler.ASTSource(kernel, *source), target, vars(options))


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize(
    ("capability", "dtype", "shape"),
    [
        pytest.param(80, torch.float32, (1, 1, 1, 1), marks=pytest.mark.slow),
        (75, torch.float16, (3, 70, 5, 64)),
        (90, torch.bfloat16, (2**20, 1024, 8, 16)),
    ],
)
def test_every_kernel_compiles_with_64_bit_offsets(monkeypatch, capability, dtype, shape):
    asked = launches(monkeypatch, dtype, shape)
    assert len({kernel for kernel, *_ in asked}) == 13
    for kernel, values, constants in asked:
        built = compile_for(capability, kernel, values, constants)
        assert built.asm["cubin"] and built.metadata.shared <= T4_SHARED_MEMORY
        assert not re.search(r"%\w+: i32", re.search(r"tt.func public .*", built.asm["ttir"])[0])
        for name in re.findall(r"(%\w+) = tt.get_program_id", built.asm["ttir"]):
            uses = [line for line in built.asm["ttir"].splitlines() if re.search(rf"= .*{name}\b", line)]
            assert uses and all("arith.extsi" in line for line in uses)


def test_a_cpu_run_does_not_load_the_kernels():
    code = "import sys, torch, normvit; normvit.StarReLU()(torch.ones(1)); print('normvit.ops.gpu' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
