"""The build fails when a folder includes one that its stockade_module() call does not allow."""

import os
import subprocess

import pytest

from harness import PROJECT

pytestmark = pytest.mark.skipif("STOCKADE_LANE" in os.environ, reason="the lane has no CMake")

FOLDERS = ["base", "base/tool", "secret", "middle", "middle/inner", "top", "friend"]
CMAKE = f"""
cmake_minimum_required(VERSION 3.25)
project(example CXX)
include("{PROJECT}/cmake/modules.cmake")
stockade_module(base FOLDERS base)
stockade_module(secret FOLDERS secret)
stockade_module(middle FOLDERS middle PRIVATE_FOLDERS middle/inner
  USES stockade_base PRIVATE_USES stockade_secret)
stockade_module(top FOLDERS top USES stockade_middle)
stockade_module(friend FOLDERS friend USES stockade_top FRIEND_OF stockade_middle)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("modules")
    for folder in FOLDERS:
        (root / folder).mkdir()
        (root / folder / "a.hpp").touch()
        (root / folder / "a.cpp").touch()
    (root / "CMakeLists.txt").write_text(CMAKE)
    subprocess.run(["cmake", "-G", "Ninja", "-B", "build"], cwd=root, check=True)
    return root


@pytest.mark.parametrize("file, header, allowed", [
    ("top/a.cpp", '"top/a.hpp"', True),
    ("top/a.cpp", '"middle/a.hpp"', True),
    ("top/a.cpp", '"base/a.hpp"', True),
    ("middle/a.cpp", '"middle/inner/a.hpp"', True),
    ("middle/inner/a.cpp", '"secret/a.hpp"', True),
    ("friend/a.cpp", '"middle/inner/a.hpp"', True),
    ("friend/a.cpp", '"secret/a.hpp"', True),
    ("base/tool/a.cpp", '"base/a.hpp"', True),
    ("base/a.cpp", '"top/a.hpp"', False),
    ("base/a.hpp", '"top/a.hpp"', False),
    ("base/a.cpp", '<top/a.hpp>', False),
    ("base/a.cpp", '"../top/a.hpp"', False),
    ("base/a.cpp", '"base/tool/a.hpp"', False),
    ("base/tool/a.cpp", '"top/a.hpp"', False),
    ("top/a.cpp", '"middle/inner/a.hpp"', False),
    ("top/a.cpp", '"secret/a.hpp"', False),
])
def test_an_include(project, file, header, allowed):
    (project / file).write_text(f"#include {header}\n")
    build = subprocess.run(["cmake", "--build", "build"], cwd=project, capture_output=True,
                           text=True)
    (project / file).write_text("")
    assert (build.returncode == 0) == allowed, build.stdout
    assert (f"{file}: error: " in build.stdout) != allowed
