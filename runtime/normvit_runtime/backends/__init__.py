"""The engines that run a model's layers."""

from collections.abc import Callable

import numpy as np

# Takes normalized float32 images in (batch, 3, height, width), and returns the model's outputs under the names that
# docs/export.md gives them. PyTorch, ONNX Runtime and .nvt files all run behind this, so they share all other code.
# A `NativeBackend` takes the images before they are normalized; `Pipeline.outputs` gives each kind its own.
# A detector's also takes `min_score`, unless it is an ONNX file.
Backend = Callable[..., dict[str, np.ndarray]]
