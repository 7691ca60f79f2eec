"""The benchmark's cases for the default models: our whole `predict` on a .nvt file, against a peer's bare graph."""

import io
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from normvit.bench import default_models, floor
from normvit.bench import workloads as run
from normvit.bench.default_models import DefaultModel, Exported
from normvit.bench.race import Result, Work, race
from normvit.bench.runtimes import graph_in_runtimes, in_runtimes
from normvit.bench.yolo import Yolo
from normvit_runtime.console import warn
from normvit_runtime.images.reader import read_image

_CPU = torch.device("cpu")
# A call of a millisecond is repeated for about this long in each turn, so that it is timed with warm caches.
_BURST_SECONDS = 0.03
PHOTO_SIZE, _PHOTOS_IN_FOLDER = (4000, 3000), 8


@dataclass(frozen=True)
class ShippedBench:
    """The settings of these cases, with one method for each name in `SHIPPED_CASES`."""

    seconds: float
    # Whether peers also run in other runtimes than PyTorch.
    runtimes: bool
    yolo: Yolo | None = None

    def defaults(self) -> Iterator[Result]:
        """Time each default model against its peer's fastest runtimes, and beside its floor."""
        probes = floor.probes()
        for default in default_models.MODELS:
            if self.yolo and default.card.task == "detection":
                default = default.at(self.yolo.side)
            ours, name = Exported(default), default.name
            entries: dict[str, Work] = {
                f"{name} {precision}": partial(getattr(ours, precision).predict, ours.pixels) for precision in probes
            }
            peers = self._peers(default, ours)
            calls = entries | probes | {label: work for group in peers.values() for label, work in group.items()}
            times, title = race(calls, self.seconds, _CPU, _BURST_SECONDS), f"{name}, {default.side} px"
            for precision, group in peers.items():
                if group:
                    values, fastest = (
                        {label: times[label] for label in entries | group},
                        min(group, key=times.__getitem__),
                    )
                    yield Result(f"{title}, against the peer's fastest {precision} runtime", "ms", fastest, values)
            count = floor.multiply_adds(partial(ours.task.outputs, ours.model, ours.images))
            floors = {f"floor in {kind}": times[kind] * count / floor.PROBE_MULTIPLY_ADDS for kind in probes}
            values = {label: times[label] for label in entries} | floors
            yield Result(
                f"{title}, and the floor of its {count / 1e6:,.0f} M multiply-adds", "ms", [*floors][-1], values
            )

    def _peers(self, default: DefaultModel, ours: Exported) -> dict[str, dict[str, Work]]:
        """Return the calls of a model's peer, by precision and label."""
        x, precisions = ours.images, default.peer_precisions
        if default.peer:
            is_itself = default.peer == default.card.architecture
            peer = ours.model if is_itself else timm.create_model(default.peer, num_classes=len(default.card.classes))
            peer.eval()
            found = in_runtimes(default.peer, peer, x, precisions) if self.runtimes else {"fp32": {}}
            found["fp32"][f"{default.peer} eager"] = run.inference(peer, x)
            return found
        if default.card.task != "detection":
            return {}
        if self.yolo:
            return graph_in_runtimes(self.yolo.name, self.yolo.graph, x, precisions)
        warn("YOLO is left out: give its ONNX file with --yolo")
        return {}

    def photo(self) -> Iterator[Result]:
        """Time the default classifier and detector on a large JPEG, from file to answer, and each stage of that."""
        with tempfile.TemporaryDirectory() as folder:
            content, paths = _jpeg(), [Path(folder, f"{number}.jpg") for number in range(_PHOTOS_IN_FOLDER)]
            for path in paths:
                path.write_bytes(content)
            for task in ("classification", "detection"):
                default = next(model for model in default_models.MODELS if model.card.task == task)
                predictor, whole = Exported(default).int8, f"{default.name} int8, from file to answer"
                pipeline, in_folder = predictor.pipeline, f"{default.name} int8, each photo of a folder"
                decoded = read_image(paths[0], pipeline.min_side)
                calls: dict[str, Work] = {
                    whole: partial(predictor.predict, paths[0]),
                    "decoding": partial(read_image, paths[0], pipeline.min_side),
                    "resizing": partial(pipeline.prepare, decoded),
                    "the model": partial(pipeline.predict, predictor.backend, [pipeline.prepare(decoded)]),
                    in_folder: partial(predictor.predict, folder),
                }
                times = race(calls, self.seconds, _CPU)
                times[in_folder] /= len(paths)
                title = f"{default.name} on a JPEG of {PHOTO_SIZE[0]} x {PHOTO_SIZE[1]} px, {len(content) / 1e6:.1f} MB"
                yield Result(title, "ms", whole, times)


def _jpeg() -> bytes:
    """Return smooth colours with grain, which take about as many bytes as a camera's photo."""
    generator, (width, height) = np.random.default_rng(0), PHOTO_SIZE
    colours = Image.fromarray(generator.integers(0, 232, (60, 80, 3), np.uint8)).resize(
        PHOTO_SIZE, Image.Resampling.BILINEAR
    )
    photo, file = np.asarray(colours) + generator.integers(0, 16, (height, width, 1), np.uint8), io.BytesIO()
    Image.fromarray(photo).save(file, "JPEG", quality=90)
    return file.getvalue()


SHIPPED_CASES = ("defaults", "photo")
