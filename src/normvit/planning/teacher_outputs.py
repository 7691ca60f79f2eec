"""Has the teacher of a pretraining job describe its images, before the training begins."""

import dataclasses
import gzip
import hashlib
from pathlib import Path
from typing import Any

import torch

from normvit.data.splits.manifest import manifest
from normvit.engine.job import Job
from normvit.runs.folder import RunFolder
from normvit.tasks.pretraining.cache import Recipe, TeacherCache, bytes_needed
from normvit.tasks.pretraining.targets import Targets
from normvit.tasks.pretraining.views import Views
from normvit_runtime.console import say


def with_teacher_outputs(job: Job, objective: Any, run: RunFolder) -> Job:
    train, val, teacher, settings = job.train_samples, job.val_samples, objective.teacher, job.settings
    assert isinstance(train, Views) and isinstance(val, Views)
    whole, digest = dataclasses.replace(train, images=job.dataset.splits["all"]), teacher.digest
    # A large teacher's activations can overflow float16.
    dtype = torch.bfloat16 if settings.precision == "bf16" else torch.float32
    objective.targets = targets = Targets(teacher, train, job.world.device, dtype)
    held_out = targets.standardized(torch.from_numpy(targets.of_views(val, range(len(val))))).numpy()
    rows = dict(zip(job.val.targets.tolist(), held_out, strict=True))
    job = dataclasses.replace(job, val_samples=dataclasses.replace(val, outputs=_InMemory(rows)))
    size, name = bytes_needed(whole, targets) / 1e9, f"{teacher.name} at {teacher.preprocessing.size} px"
    if size > settings.teacher_cache_gb:
        say(f"teacher  {name} runs at every step: its outputs would take {size:.2f} GB, over --teacher-cache-gb")
        return job
    cache = TeacherCache(Path(settings.teacher_cache or run.path / "teacher").expanduser(), whole, targets)
    say(f"teacher  {name}: its outputs take {size:.2f} GB in {cache.folder}")

    def claim() -> list[int]:
        sizes = {"teacher_size": teacher.preprocessing.size, "view_size": whole.side, "views": whole.count}
        images = hashlib.sha256(gzip.decompress(manifest({"all": whole.images}, []))).hexdigest()
        cache.claim(Recipe(images=images, teacher=digest, **sizes))
        return cache.missing()

    missing, world = job.world.on_main(claim), job.world
    for start in range(0, len(missing), world.size):
        for number in missing[start + world.rank :][:1]:
            cache.write(number)
        # In step, so that no rank waits for long enough to be given up.
        world.gather(None)
    # Machines that share no disk each need the whole.
    for number in cache.missing():
        cache.write(number)
    return dataclasses.replace(job, train_samples=dataclasses.replace(train, outputs=cache))


@dataclasses.dataclass(frozen=True)
class _InMemory:
    """A class, not a closure, so that spawned workers can be sent it."""

    rows: dict[int, Any]

    def __call__(self, image: int, view: int) -> Any:
        return self.rows[image]
