"""Finds the default teacher's weights, without waiting long for a hub that cannot be reached."""

import threading
from concurrent.futures import Future

import huggingface_hub

from normvit.errors import NoPretrainedWeights
from normvit.models import dinov2
from normvit_runtime.console import say

NAME = "facebook/dinov2-small"
_FILE, _SECONDS_FOR_HUB = "model.safetensors", 3


def check_available() -> None:
    """Raise unless the weights are in the hub's cache, or the hub answers for them within a few seconds."""
    if _cached():
        return
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(NAME, _FILE)))
        except Exception as error:  # The hub's client raises many kinds.
            answer.set_exception(error)

    # In a thread, since the client's own timeout covers neither its retries nor looking up the host.
    threading.Thread(target=ask, daemon=True).start()
    try:
        answer.result(_SECONDS_FOR_HUB)
    except Exception as error:
        raise _unavailable(error) from error


def local_name() -> str:
    """Return a model name for the weights on this disk, after downloading them if need be."""
    check_available()
    if not (path := _cached()):
        say(f"teacher  downloading {NAME}, 88 MB, once (--teacher none trains without it)")
        try:
            path = huggingface_hub.hf_hub_download(NAME, _FILE)
        except Exception as error:  # The hub's client raises many kinds, and so does a full disk.
            raise _unavailable(error) from error
    if not dinov2.saved_architecture(path):
        raise NoPretrainedWeights(f"The teacher {NAME} is damaged in {path}. Delete that file.")
    return f"local-dir:{path}"


def _cached() -> str | None:
    path = huggingface_hub.try_to_load_from_cache(NAME, _FILE)
    return path if isinstance(path, str) else None


def _unavailable(error: Exception) -> NoPretrainedWeights:
    reason = (str(error) or f"no answer in {_SECONDS_FOR_HUB} seconds").splitlines()[0].rstrip(".")
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        reason = "HF_HUB_OFFLINE is set"
    return NoPretrainedWeights(
        f"The teacher {NAME} cannot be downloaded ({reason}). To use a copy of it, give --teacher local-dir:FOLDER "
        "--fit-teacher."
    )
