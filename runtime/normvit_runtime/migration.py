"""Upgrades run configs, model configs and export metadata from format versions 1 and 2 to the current one.

An old run's list of images is migrated in normvit.runs.migration, as that needs the images themselves.
"""

import copy
from typing import Any

FORMAT_VERSION = 3


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Return a run's config, a model folder's config or an export's metadata in the current format."""
    if document["format_version"] == FORMAT_VERSION:
        return document
    document = copy.deepcopy(document) | {"format_version": FORMAT_VERSION}
    card = document["card"]
    # A format 1 run that release 2 resumed is marked as version 2, and still has no "reading".
    options = card.pop("reading", None) or _read_options_of_format_1(card)
    rule = "v1" if options.pop("legacy", False) else "v2"
    decoding = options.get("decoding") or {}
    options["decoding"] = {"scale": decoding.get("scale"), "rules": "v1" if decoding.get("legacy") else "v2"}
    card["read_options"] = options
    if card.get("holdout"):
        card["holdout"]["rule"] = rule
    if "settings" in document and not document.get("start"):
        document["start"] = _start_of_format_1(document["settings"], card)
    if card["task"] == "classification" and document.get("settings", {}).get("teacher") and not card.get("details"):
        # Format 1 distilled a ViT's feature maps, not its tokens, and a run resumes with the loss that it began with.
        card["details"] = {"distils_feature_maps": True}
    return document


def _start_of_format_1(settings: dict[str, Any], card: dict[str, Any]) -> str:
    """Return where a run's starting weights came from, which format 1 did not store."""
    if settings["init"]:
        return "run"
    if not (settings["weights"] or settings["pretrained"]):
        return "scratch"
    if card["architecture"].startswith("mvformer") and (settings["weights"] or ":" not in settings["model"]):
        return "convformer"
    return "file" if settings["weights"] else "hub"


def _read_options_of_format_1(card: dict[str, Any]) -> dict[str, Any]:
    """Work out how the data was read, which format 1 did not store, in the form that format 2 gives it."""
    ignored = card.get("ignore_index")
    masks = {"channel": "value", "values": card.get("ids"), "names": card["classes"]}
    return {
        # 255 is ignored unless the masks show it to be a class, so it need not have been asked for.
        "ignore_index": None if ignored == 255 else ignored,
        "legacy": True,
        "decoding": {"legacy": True},
        "masks": masks | {"ignored": [] if ignored is None else [ignored]} if card.get("ids") else None,
    }
