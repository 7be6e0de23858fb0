"""The rules of the build: which folders may include which, and how the program is linked."""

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


@pytest.mark.parametrize("hidden, static", [(None, "ON"), ("libseccomp.a", "OFF")])
def test_linking_is_dynamic_where_a_static_archive_is_missing(tmp_path, hidden, static):
    for name in {"libyajl_s.a", "libseccomp.a", "libcap.a", "libnl-3.a", "libc.a", "libstdc++.a",
                 "libseccomp.so"} - {hidden}:
        (tmp_path / name).touch()
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(example NONE)
        set(CMAKE_LIBRARY_PATH / {tmp_path})
        set(CMAKE_FIND_ROOT_PATH {tmp_path})
        set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
        set(CMAKE_FIND_LIBRARY_PREFIXES lib)
        set(CMAKE_FIND_LIBRARY_SUFFIXES .so .a)
        foreach(name yajl cap nl)
          set(${{name}}_LIBRARY unused)
        endforeach()
        include("{PROJECT}/cmake/libraries.cmake")
        message(STATUS "${{STOCKADE_STATIC}} ${{seccomp_LIBRARY}}")""")
    said = subprocess.check_output(["cmake", "-G", "Ninja", "-B", "build"], cwd=tmp_path, text=True)
    assert f"{static} {tmp_path}/libseccomp.{'so' if hidden else 'a'}" in said
