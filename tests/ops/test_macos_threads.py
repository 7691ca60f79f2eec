"""On macOS the kernels take their threads from Grand Central Dispatch. Here a stand-in for it runs that code."""

import shutil
import subprocess
from pathlib import Path

import pytest

STAND_IN = """
#include <thread>
#include <vector>
#define DISPATCH_APPLY_AUTO nullptr
inline void dispatch_apply_f(std::size_t count, std::nullptr_t, void* context, void (*work)(void*, std::size_t)) {
  std::vector<std::thread> threads;
  for (std::size_t i = 0; i < count; ++i) threads.emplace_back(work, context, i);
  for (std::thread& thread : threads) thread.join();
}
"""

PROGRAM = """
#include <cstdio>
#include "parallel.h"
int main() {
  std::atomic<int> calls[100] = {}, waiting{3};
  std::atomic<bool> seen[3] = {};
  normvit::parallel_for(3, 100, [&](normvit::Index task, int thread) {
    ++calls[task];
    if (!seen[thread].exchange(true)) --waiting;
    while (waiting) std::this_thread::yield();
  });
  std::printf("%d %d", normvit::kThreaded, (int)std::count(calls, calls + 100, 1));
}
"""


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_each_task_runs_once_on_three_threads_without_openmp(tmp_path):
    (tmp_path / "dispatch").mkdir()
    (tmp_path / "dispatch/dispatch.h").write_text(STAND_IN)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    includes = [f"-I{tmp_path}", f"-I{Path(__file__).parents[2] / 'runtime/csrc'}"]
    subprocess.run(
        ["c++", "-std=c++20", "-pthread", "-DNORMVIT_DISPATCH", *includes, "main.cpp"], cwd=tmp_path, check=True
    )
    assert subprocess.check_output([tmp_path / "a.out"], text=True, timeout=60) == "1 100"
