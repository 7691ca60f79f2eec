"""The benchmark's cases. Each compares one of our models or layers with a peer of the same size from timm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from normvit.bench import workloads as run
from normvit.bench.race import Result, Work, race
from normvit.bench.runtimes import in_runtimes, is_installed, turn_off_telemetry
from normvit.engine.machine import kept_for_backward, peak_memory
from normvit.inference import optimize
from normvit.layers import MultiViewNorm
from normvit.ops import backend
from normvit_runtime.console import warn
from normvit_runtime.errors import NormvitError

PEERS = {"mvformer": "convformer_s18", "vibid": "deit_small_patch16_224"}
NEAREST_PEERS = {"mvformer_s": "convformer_s36", "mvformer_b": "convformer_m36", "vibid_b": "deit_base_patch16_224"}
NEAREST_PEERS |= dict.fromkeys(("vibid_nano", "vibid_u", "vibid_t"), "deit_tiny_patch16_224")


def peer_of(name: str) -> str:
    """Return the name of the timm model that one of ours is compared with."""
    return NEAREST_PEERS.get(name) or PEERS[name.partition("_")[0]]


@dataclass(frozen=True)
class Bench:
    """The benchmark's settings, with one method for each name in `CASES`."""

    device: torch.device
    models: tuple[str, ...]
    side: int
    sides: tuple[int, ...]
    seconds: float
    # Whether peers also run under torch.compile and in other runtimes, which takes minutes to set up.
    compilers: bool
    # The precision of our optimized models in the latency and sweep cases.
    precision: str = "fp32"

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def _pair(self, name: str, side: int) -> tuple[Any, str, Any]:
        """Return our model, its peer's name, and the peer."""
        return run.model_at(name, side, self.device), peer_of(name), run.model_at(peer_of(name), side, self.device)

    def _label(self, name: str) -> str:
        return f"{name} optimized" if self.precision == "fp32" else f"{name} {self.precision}"

    def _race(self, case: str, baseline: str, entries: dict[str, Work], side: int | None = None) -> Result:
        """Time the calls in `entries` in turns, leaving out with a warning any that fails to compile."""
        for name in [name for name in entries if name.endswith("compiled")]:
            try:
                entries[name]()
            except Exception as error:  # Most often there is no C++ compiler.
                warn(f"{name} is left out: {str(error).strip().splitlines()[0]}")
                del entries[name]
        return Result(case, "ms", baseline, race(entries, self.seconds, self.device), side)

    def mvn(self) -> Iterator[Result]:
        """Time MVN against LayerNorm, forward and backward."""
        batch, dtype = (8, torch.float32) if self.on_cpu else (128, torch.bfloat16)
        for shape in ((batch, 56, 56, 64), (batch, 14, 14, 320)):
            x, mvn = torch.randn(shape, device=self.device, dtype=dtype), MultiViewNorm(shape[-1], device=self.device)
            peer = run.layer_step(nn.LayerNorm(shape[-1], device=self.device, dtype=dtype), x)
            case = f"MVN forward and backward at {shape}"
            fused = self._race(case, "nn.LayerNorm", {"MVN": run.layer_step(mvn, x), "nn.LayerNorm": peer})
            # The reference is timed separately, because it would empty the caches between the other two.
            literal = race({"MVN reference": run.layer_step(mvn, x, "reference")}, self.seconds / 5, self.device)
            yield fused._replace(values=fused.values | literal)

    def latency(self) -> Iterator[Result]:
        """Time each model's inference against its peer's."""
        batch = 1 if self.on_cpu else 128
        for name in self.models:
            (ours, peer, theirs), x = self._pair(name, self.side), run.images(batch, self.side, self.device)
            entries = {
                self._label(name): run.inference(optimize(ours, self.precision), x),
                f"{name} eager": run.inference(ours.eval(), x),
                f"{name} reference": run.inference(ours, x, "reference"),
                f"{peer} eager": run.inference(theirs.eval(), x),
            }
            if self.compilers and self.on_cpu:
                entries[f"{peer} compiled"] = run.inference(run.compiled(theirs), x)
                if is_installed("onnxruntime", "onnxscript"):
                    turn_off_telemetry()
                    entries[f"{name} in ONNX Runtime"] = run.in_onnx_runtime(ours, x)
                    entries[f"{peer} in ONNX Runtime"] = run.in_onnx_runtime(theirs, x)
                else:
                    warn("ONNX Runtime is left out: install normvit's onnx extra")
            if self.on_cpu:
                entries |= {f"products alone, {by}": work for by, work in run.products_alone(ours, x).items()}
            yield self._race(f"{name} inference, batch {batch}, {self.side} px", f"{peer} eager", entries)

    def runtimes(self) -> Iterator[Result]:
        """Time our optimized models against the peer's fastest runtime in each precision.

        Softmax attention's cost grows faster than the image, so ViBid is also timed at the largest size.
        """
        for name in self.models if self.on_cpu else ():
            yield from self._against_runtimes(name, self.side, ("fp32", "bf16", "int8"))
            if name.startswith("vibid") and max(self.sides) > self.side:
                yield from self._against_runtimes(name, max(self.sides), ("fp32",))

    def _against_runtimes(self, name: str, side: int, precisions: tuple[str, ...]) -> Iterator[Result]:
        (ours, peer, theirs), x = self._pair(name, side), run.images(1, side, self.device)
        optimized = {f"{name} optimized": run.inference(optimize(ours), x)}
        for precision, calibration in (("bf16", None), ("int8", [x])):
            try:
                optimized[f"{name} {precision}"] = run.inference(optimize(ours, precision, calibration), x)
            except NormvitError as error:
                warn(f"{name} {precision} is left out: {error}")
        peers = in_runtimes(peer, theirs, x, precisions) if self.compilers else {"fp32": {}}
        peers["fp32"][f"{peer} eager"] = run.inference(theirs.eval(), x)
        exported = {}
        if side == self.side and f"{peer} in ONNX Runtime" in peers["fp32"]:
            exported = {
                f"{n} in ONNX Runtime, exported": run.in_onnx_runtime(m, x) for n, m in ((name, ours), (peer, theirs))
            }
        entries = optimized | exported | {label: work for group in peers.values() for label, work in group.items()}
        times, title = race(entries, self.seconds, self.device), f"{name}, batch 1, {side} px"
        for precision, group in peers.items():
            if group:
                values = {label: times[label] for label in optimized | group}
                fastest = min(group, key=times.__getitem__)
                yield Result(f"{title}, against the peer's fastest {precision} runtime", "ms", fastest, values)
        if exported:
            values = {label: times[label] for label in exported}
            yield Result(f"{title}, as normvit export writes it", "ms", list(exported)[1], values)

    def training(self) -> Iterator[Result]:
        """Time a forward and backward pass of each model against its peer's."""
        batch = 8 if self.on_cpu else 128
        for name in self.models:
            (ours, peer, theirs), x = self._pair(name, self.side), run.images(batch, self.side, self.device)
            entries = {
                f"{name} eager": run.training_step(ours, x),
                f"{name} reference": run.training_step(ours, x, "reference"),
                f"{peer} eager": run.training_step(theirs, x),
            }
            case = f"{name} forward and backward, batch {batch}, {self.side} px"
            if not self.on_cpu:
                for work in entries.values():
                    work()  # A first call also allocates gradients and workspaces.
                peaks = {label: peak_memory(self.device, work) / 1e6 for label, work in entries.items()}
                yield Result(f"{case}: peak memory", "MB", f"{peer} eager", peaks)
            # Compiling takes minutes a model, so on a GPU it is spent on this pair alone.
            if self.compilers and not self.on_cpu and name.startswith("mvformer"):
                for label, model in ((name, ours), (peer, theirs)):
                    entries[f"{label} compiled"] = run.training_step(run.compiled(model), x)
            yield self._race(case, f"{peer} eager", entries)

    def memory(self) -> Iterator[Result]:
        """Measure the activations that each model and its peer keep for backward."""
        for name in self.models:
            (ours, peer, theirs), x = self._pair(name, self.side), run.images(2, self.side, self.device)
            values = {}
            for label, model, on in (
                (name, ours, "auto"),
                (f"{name} reference", ours, "reference"),
                (peer, theirs, "auto"),
            ):
                with backend(on), run.autocast(x):
                    values[label] = kept_for_backward(model, x) / len(x) / 1e6
            yield Result(f"{name} activations kept for backward, an image, {self.side} px", "MB", peer, values)

    def sweep(self) -> Iterator[Result]:
        """Measure time and memory at several image sizes. The sizes are timed in turns, so they are comparable."""
        batch = 1 if self.on_cpu else 128
        for name in self.models:
            entries, kept, peer = {}, {}, peer_of(name)
            for side in self.sides:
                (ours, _, theirs), x = self._pair(name, side), run.images(batch, side, self.device)
                entries[f"{side}/{self._label(name)}"] = run.inference(optimize(ours, self.precision), x)
                entries[f"{side}/{peer} eager"] = run.inference(theirs.eval(), x)
                with run.autocast(x):
                    kept[side] = {
                        label: kept_for_backward(m.train(), x[:1].clone()) / 1e6
                        for label, m in ((name, ours), (peer, theirs))
                    }
                theirs.eval()
            times = race(entries, self.seconds * (len(self.sides) if self.on_cpu else 1), self.device)
            for side in self.sides:
                values = {key.partition("/")[2]: ms for key, ms in times.items() if key.startswith(f"{side}/")}
                yield Result(f"{name} by resolution, batch {batch}", "ms", f"{peer} eager", values, side)
            for side in self.sides:
                yield Result(f"{name} activations by resolution", "MB", peer, kept[side], side)


CASES = ("mvn", "latency", "runtimes", "training", "memory", "sweep")
