"""The C example builds against the installed library, as docs/deploy.md says, and runs on old CPUs too."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from native.c_library import PREFIX, ROOT, library_file, picture
from PIL import Image

import normvit_runtime

EXAMPLES, SAVED = ROOT / "runtime/examples", ROOT / "tests/formats/nvt1"


def run(*words, **environment):
    return subprocess.run(words, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    library_file()
    folder = tmp_path_factory.mktemp("example")
    run("cmake", "-S", EXAMPLES, "-B", folder, f"-DCMAKE_PREFIX_PATH={PREFIX}")
    run("cmake", "--build", folder)
    return folder / "predict"


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(picture((97, 85))).save(tmp_path / "photo.ppm")
    return tmp_path / "photo.ppm"


def lines_from_python(path, photo):
    (found,) = normvit_runtime.load(path).predict(photo)
    if "objects" in found:
        return [
            "{} {:.3f} at {:.2f} {:.2f} {:.2f} {:.2f}".format(o["label"], o["score"], *o["box"])
            for o in found["objects"]
        ]
    if "mask" in found:
        return sorted(f"{name} {round(share * found['mask'].size)} pixels" for name, share in found["classes"].items())
    if "labels" in found:
        return [f"{name} {found['scores'][name]:.3f}" for name in found["labels"]]
    return [f"{found['label']} {found['score']:.3f}"]


@pytest.mark.parametrize("name", ["mvformer", "vibid-multilabel-int8", "vibid-segmenter", "mvformer-masks"])
def test_it_prints_what_python_finds(example, photo, name):
    wanted = lines_from_python(SAVED / f"{name}.nvt", photo)
    assert wanted and run(example, SAVED / f"{name}.nvt", photo).splitlines() == wanted


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_it_builds_with_pkg_config_as_strict_c99(photo, tmp_path):
    folder, model = library_file().parent, SAVED / "mvformer.nvt"
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "normvit", PKG_CONFIG_PATH=str(folder / "pkgconfig")))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, EXAMPLES / "predict.c", *flags, "-o", tmp_path / "predict")
    printed = run(tmp_path / "predict", model, photo, LD_LIBRARY_PATH=str(folder))
    assert printed.splitlines() == lines_from_python(model, photo)


@pytest.mark.skipif(sys.platform != "linux", reason="reads an ELF file")
def test_the_library_exports_the_headers_functions_and_nothing_else():
    declared = re.findall(r"^NORMVIT_API .*?(normvit_\w+)\(", (PREFIX / "include/normvit.h").read_text(), re.MULTILINE)
    assert run("nm", "-D", "--defined-only", library_file()).split()[2::3] == sorted(declared)


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86")
@pytest.mark.parametrize(("cpu", "instruction_set"), [("qemu64", "portable"), ("Haswell", "avx2")])
def test_no_wider_instruction_reaches_an_older_cpu(example, photo, cpu, instruction_set):
    for path in SAVED.glob("*.nvt"):
        emulated = run("qemu-x86_64", "-cpu", cpu, example, path, photo, OMP_NUM_THREADS="2")
        assert emulated == run(example, path, photo, NORMVIT_ISA=instruction_set)
