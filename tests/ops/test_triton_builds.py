"""Every Triton kernel compiles for the A100 and the H100, which takes no card."""

import re
import subprocess
import sys

import pytest
import torch

from normvit.ops.launch import binorm, kernels, mvn, star_relu

triton = pytest.importorskip("triton")


def launches(monkeypatch, dtype, shape):
    """What each op asks for, forward and backward."""
    gpu, asked = kernels("triton"), []
    for module in (gpu.binorm, gpu.mvn_forward, gpu.mvn_backward, gpu.star_relu):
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


@pytest.mark.parametrize(
    ("capability", "dtype", "shape"),
    [
        (80, torch.float32, (1, 1, 1, 1)),
        (80, torch.float16, (3, 70, 5, 24)),
        (90, torch.bfloat16, (2**20, 1024, 8, 16)),
    ],
)
def test_every_kernel_compiles_with_64_bit_offsets(monkeypatch, tmp_path, capability, dtype, shape):
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    asked = launches(monkeypatch, dtype, shape)
    assert len({kernel for kernel, *_ in asked}) == 15
    for kernel, values, constants in asked:
        options, given = {"num_warps": constants.pop("num_warps", 4)}, dict(zip(kernel.arg_names, values, strict=False))
        # As at a real launch, a 1 becomes a constant.
        constants |= {name: 1 for name, value in given.items() if isinstance(value, int) and value == 1}
        signature = {name: "constexpr" if name in constants else mangle_type(given[name]) for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        built = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        assert built.asm["cubin"] and built.metadata.shared <= 99 << 10
        for name in re.findall(r"(%\w+) = tt.get_program_id", built.asm["ttir"]):
            uses = [line for line in built.asm["ttir"].splitlines() if re.search(rf"= .*{name}\b", line)]
            assert uses and all("arith.extsi" in line for line in uses)


def test_a_cpu_run_does_not_load_the_kernels():
    code = "import sys, torch, normvit; normvit.StarReLU()(torch.ones(1)); print('normvit.ops.gpu' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
