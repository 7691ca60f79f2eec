"""Computes and caches a teacher's outputs, before the training begins."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import torch

from normvit.data.splits.hashes import PREFIX, file_hashes
from normvit.engine.job import Job
from normvit.engine.world import World
from normvit.runs.folder import RunFolder
from normvit.runs.migration import migrate_teacher_cache
from normvit.tasks.pretraining.cache import Recipe, TeacherCache, bytes_needed
from normvit.tasks.pretraining.targets import Targets, TeacherOutputs
from normvit.tasks.pretraining.views import Views
from normvit_runtime.console import say


def with_teacher_outputs(job: Job, objective: Any, run: RunFolder) -> Job:
    """Return the job with the teacher's outputs attached to its samples, from the cache on disk if they fit there."""
    train, val, teacher, settings = job.train_samples, job.val_samples, objective.teacher, job.settings
    assert isinstance(train, Views) and isinstance(val, Views)
    whole = dataclasses.replace(train, images=job.dataset.splits["all"])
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
    folder = Path(settings.teacher_cache or run.path / "teacher").expanduser()
    cache = open_cache(folder, whole, targets, teacher.digest, job.world)
    say(f"teacher  {name}: its outputs take {size:.2f} GB in {cache.folder}")
    job.world.on_main(lambda: migrate_teacher_cache(cache.recipe_file, whole.images, cache.recipe.images))
    fill(cache, job.world)
    return dataclasses.replace(job, train_samples=dataclasses.replace(train, outputs=cache))


def open_cache(folder: Path, views: Views, outputs: TeacherOutputs, digest: str, world: World) -> TeacherCache:
    """Return the cache of a teacher's outputs for these crops. `digest` identifies the teacher."""
    images = hashlib.sha256(repr(views.images.decoding).encode())
    for file_hash in file_hashes(views.images.source, views.images.files):
        images.update(file_hash.encode())
    sizes = {"teacher_size": outputs.teacher.preprocessing.size, "view_size": views.side, "views": views.count}
    recipe = world.on_main(lambda: Recipe(images=PREFIX + images.hexdigest(), teacher=digest, **sizes))
    return TeacherCache(folder, views, outputs, recipe)


def fill(cache: TeacherCache, world: World) -> None:
    """Compute the outputs that the cache lacks, sharing the work among the ranks."""
    missing = world.on_main(cache.claim)
    for start in range(0, len(missing), world.size):
        for number in missing[start + world.rank :][:1]:
            cache.write(number)
        # The ranks meet after each file, so that none waits long enough to time out.
        world.gather(None)
    # Machines that share no disk each need every file.
    for number in cache.missing() if world.size > 1 else ():
        cache.write(number)


@dataclasses.dataclass(frozen=True)
class _InMemory:
    """Looks up an image's teacher output in memory. A class, as loader workers cannot be sent a closure."""

    rows: dict[int, Any]

    def __call__(self, image: int, view: int) -> Any:
        return self.rows[image]
