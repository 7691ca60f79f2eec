"""How many objects a detector may find in one image or tile."""

from typing import Any

# Candidates before NMS for each object kept after it. At the usual limit, torchvision's own numbers stand.
_CANDIDATES, _PROPOSALS = 10, 3


def set_limit(model: Any, limit: int) -> None:
    if not hasattr(model, "roi_heads"):
        model.detections_per_img, model.topk_candidates = limit, max(model.topk_candidates, _CANDIDATES * limit)
        return
    model.roi_heads.detections_per_img = limit
    for counts, share in ((model.rpn._pre_nms_top_n, _CANDIDATES // 2), (model.rpn._post_nms_top_n, _PROPOSALS)):
        counts["testing"] = max(counts["testing"], share * limit)
