"""Every training setting. Each is a flag of `normvit train`, a key of a TOML file and an argument of `train`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError

from normvit_runtime.errors import NormvitError, suggestion

Share = Annotated[float, Field(gt=0, le=1)]
Paths = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])]


def _setting(group: str, default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"group": group}, **limits)


class Settings(BaseModel):
    """A run's settings.

    A task's `Defaults` replace some of the values here. Never change one here: it is also what a setting means where
    an old run's config lacks it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())

    model: str = _setting(
        "model", "mvformer_nano", "any timm name, facebook/dinov2-small, hf-hub:ID or local-dir:FOLDER"
    )
    model_args: dict[str, JsonValue] = _setting("model", {}, "arguments of the model, as a JSON object")
    task: str | None = _setting("model", None, "what to learn, where the data allows more than one thing")
    head: str | None = _setting("model", None, "the detection or segmentation head")
    pretrained: bool = _setting("model", False, "start from trained weights; on unless --model is given")
    weights: str | None = _setting("model", None, "take the starting weights from a local file instead of the hub")
    init: str | None = _setting("model", None, "start from an earlier run, at a new size or with new classes")
    norm: Literal["mvn", "mvn-blocks"] | None = _setting("model", None, "replace norms with MVN: all, or the blocks'")
    norm_init: Literal["identity", "paper"] = _setting(
        "model", "identity", "new MVNs keep the outputs, or start at 1, 1, 1"
    )
    attention: Literal["binorm"] | None = _setting("model", None, "replace a ViT's attention with BiNorm")
    teacher: str | None = _setting("model", None, "a run or pretrained timm model to distil from, or `none`")
    fit_teacher: bool = _setting(
        "model", False, "fit a head on the teacher, keep it, and teach from its cached outputs"
    )
    teacher_images: int | None = _setting(
        "model", None, "the most labelled images, and the most unlabelled, that a fitted teacher is run on", ge=1
    )
    teacher_size: int | None = _setting("model", None, "the teacher's image size, if not its own", ge=4, le=4096)
    teacher_weight: float = _setting("model", 1.0, "weight of the teacher's loss beside the labels'", ge=0)
    views: int = _setting("model", 3, "pretrain: crops of each image that the teacher is run on", ge=1, le=1000)
    teacher_cache_gb: float = _setting("model", 8, "pretrain: keep the teacher's outputs if they fit in this", ge=0)
    fit_head: bool = _setting("model", False, "begin with a classifier fitted on frozen features, as epoch 0")
    freeze_stages: int = _setting("model", 0, "freeze the stem and this many stages", ge=0)
    drop_path: float = _setting("model", 0.0, "stochastic depth", ge=0, lt=1)
    batch_stats: Literal["local", "sync", "frozen"] = _setting(
        "model", "local", "batch statistics: of each device, of all devices, or the stored ones"
    )

    unlabelled: Paths = _setting("data", [], "folders, archives or globs of images for the teacher to label")
    img_size: int = _setting("data", 224, "image side in pixels; for boxes and masks, the long side", ge=4, le=4096)
    short_side: int | None = _setting("data", None, "boxes and masks: also limit the short side", ge=4, le=4096)
    crop_size: int | None = _setting("data", None, "boxes and masks: train on square crops", ge=32, le=4096)
    scale_jitter: float = _setting("data", 1.25, "boxes and masks: zoom in or out by up to this", ge=1, le=8)
    mosaic: float = _setting("data", 0.0, "boxes: chance of joining four images; off for the last quarter", ge=0, le=1)
    tile: int | None = _setting("data", None, "boxes and masks: cut large images into tiles of this side", ge=32)
    max_objects: int | None = _setting("data", None, "boxes: the most to find in an image, if not 100", ge=1, le=10**5)
    resize: Literal["crop", "squash", "pad"] = _setting("data", "crop", "how a classifier's image is made square")
    balance: Literal["weights", "resample", "both"] | None = _setting(
        "data", None, "favour rare classes in the loss, in the draw of images, in both, or `none`"
    )
    format: str | None = _setting("data", None, "how the labels are laid out, where the files fit several formats")
    path_column: str | None = _setting("data", None, "the table's column of images")
    label_column: str | None = _setting("data", None, "the table's label column, or one-hot columns as a,b,c")
    encoding: str | None = _setting("data", None, "encoding of tables and class lists, such as gbk")
    ignore_index: int | None = _setting("data", None, "the mask value to leave out; -1 for none", ge=-1, lt=2**16)
    group_column: str | None = _setting("data", None, "hold out whole groups, such as patients, by this column")
    group_pattern: str | None = _setting("data", None, "group by what this regex captures in a file's path")
    group_similar: float | None = _setting("data", None, "group images that correlate at least this much", gt=0, le=1)
    val_fraction: float = _setting(
        "data", 0.2, "share of the training images to hold out; refused if the data has a val split", gt=0, lt=1
    )
    seed: int = _setting("data", 0, "seed of the split, the weights, the order and the augmentation", ge=0, lt=2**63)
    crop_scale: float = _setting("data", 0.35, "smallest share of an image's area in a training crop", gt=0, le=1)
    crop_pct: float = _setting("data", 0.95, "share of the short side kept by the validation crop", gt=0, le=1)
    hflip: float = _setting("data", 0.5, "chance of a mirror image; use 0 for text and digits", ge=0, le=1)
    vflip: float = _setting("data", 0.0, "chance of a flip from top to bottom", ge=0, le=1)
    quarter_turns: bool = _setting("data", False, "turn images by random multiples of 90 degrees")
    color_jitter: float = _setting("data", 0.0, "change brightness, contrast and saturation by up to this", ge=0, lt=1)
    rand_augment: str | None = _setting("data", None, "timm's RandAugment string, such as rand-m9-mstd0.5-inc1")
    random_erasing: float = _setting("data", 0.0, "chance of erasing a patch", ge=0, le=1)
    mixup: float = _setting("data", 0.0, "Mixup's alpha", ge=0)
    cutmix: float = _setting("data", 0.0, "CutMix's alpha", ge=0)
    label_smoothing: float = _setting("data", 0.1, "label smoothing", ge=0, lt=1)

    epochs: int = _setting("schedule", 30, "passes over the training images", ge=1)
    steps: int | None = _setting("schedule", None, "train for this many steps instead", ge=1)
    metric: str | None = _setting("schedule", None, "the validation metric that picks the best model")
    patience: int | None = _setting("schedule", None, "stop after this many epochs without a better metric", ge=1)
    batch_size: int = _setting("schedule", 64, "images in one step, over all devices", ge=1)
    optimizer: Literal["adamw", "muon", "sgd"] = _setting("schedule", "adamw", "SGD has momentum 0.9")
    lr: float = _setting("schedule", 2e-3, "peak learning rate", ge=0)
    min_lr: float = _setting("schedule", 1e-6, "learning rate at the end of the cosine", ge=0)
    warmup_lr: float = _setting("schedule", 1e-6, "learning rate at the first step", ge=0)
    warmup_epochs: float = _setting("schedule", 3, "length of the linear warm-up", ge=0)
    warmup_steps: int | None = _setting("schedule", None, "length of the warm-up in steps instead", ge=0)
    lr_drops: list[Share] = _setting("schedule", [], "no cosine: divide the rate by 10 at these shares of the run")
    weight_decay: float = _setting("schedule", 0.05, "weight decay", ge=0)
    clip_grad: float | None = _setting("schedule", 1.0, "largest gradient norm", gt=0)
    layer_decay: float | None = _setting("schedule", None, "rate of each layer over that of the next", gt=0, le=1)
    ema_decay: float | None = _setting("schedule", None, "also keep and score a moving average", ge=0, lt=1)

    device: str = _setting("machine", "auto", "auto, cpu, cuda, mps, or cuda:N for the GPUs from N up")
    devices: int = _setting("machine", 1, "processes to start on this machine, one a device", ge=1)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = _setting("machine", "auto", "auto is bf16 where it is native")
    micro_batch_size: int | None = _setting("machine", None, "most images on a device at once", ge=1)
    workers: int | None = _setting("machine", None, "loader processes for each device", ge=0)
    cache_mb: int | None = _setting("machine", None, "memory for decoded images; 0 turns the cache off", ge=0)
    teacher_cache: str | None = _setting("machine", None, "a folder for the teacher's outputs")
    compile: bool = _setting("machine", False, "use torch.compile")
    grad_checkpointing: bool = _setting("machine", False, "recompute blocks in backward to save memory")
    checkpoint_minutes: float = _setting("machine", 10, "also save this often within an epoch", ge=0)
    tensorboard: bool = _setting("machine", True, "log to TensorBoard when it is installed")
    strict: bool = _setting("machine", False, "stop at an unreadable image instead of skipping it")

    @property
    def loads_weights(self) -> bool:
        """Whether --pretrained or --weights gives the starting weights."""
        return self.pretrained or self.weights is not None

    @property
    def starts_trained(self) -> bool:
        """Whether training starts from trained weights of any kind, --init included."""
        return self.loads_weights or self.init is not None


def group_of(name: str) -> str:
    """Return the section of --help that a setting belongs to."""
    extra: Any = Settings.model_fields[name].json_schema_extra
    return extra["group"]


# These say how to run, not what to train, so they may change when a run resumes.
MACHINE = frozenset(name for name in Settings.model_fields if group_of(name) == "machine")


def validated(values: Mapping[str, Any]) -> Settings:
    """Build `Settings`, or raise one error that names every wrong value."""
    try:
        return Settings(**values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = str(problem["loc"][0])
            if problem["type"] == "extra_forbidden":
                problems.append(f"There is no setting {name!r}.{suggestion(name, Settings.model_fields)}")
            else:
                problems.append(f"{name} (--{name.replace('_', '-')}) is {problem['input']!r}. {problem['msg']}.")
        raise NormvitError(" ".join(problems)) from None
