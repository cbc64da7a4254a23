"""`build` on a tiny project, with real cmake, ninja, compilers and build back ends."""

import os
import runpy
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from packaging.version import Version

import buildable
import miniature
from support import assert_true_record, commit, evaluate, git, make_repo, site_packages, write
from torchquilt.build import preflight
from torchquilt.build.plan import Options, make_plan

CPU = ("--cpu", "--disk", "0")


@pytest.fixture
def sources(tmp_path):
    return make_repo(tmp_path / "py torch", buildable.files())


def build(quilt, *words, **options):
    return quilt.root / quilt("build", *words, *CPU, **options).stdout.strip()


def compiled(sources):
    log = (sources / "build/torchquilt/build.log").read_text().splitlines()
    return sorted(line.rpartition("/")[2] for line in log if "Building CXX" in line)


@pytest.mark.parametrize("kind", ["setup.py", "scikit-build-core"])
def test_the_wheel_is_patched_and_can_be_verified_and_reverted(quilt, tmp_path, install, kind):
    sources = make_repo(tmp_path / "py torch", buildable.files(kind))
    result = quilt("build", sources, *CPU)
    assert "gloo: an all-reduce on 2 ranks is right" in result.stderr
    assert "[1/" in result.stderr and "LAPACK: not in it" in result.stderr
    wheel = quilt.root / result.stdout.strip()
    assert wheel.name.startswith("torch-2.0.0+cpu.src") and ".quilt.h" in wheel.name
    assert "applied: fix-name" in quilt("status", wheel).stdout
    assert "3 of 3 proven" in quilt("verify", "--from", wheel).stdout

    environment = install(wheel)
    assert_true_record(site_packages(environment))
    assert evaluate(environment, "torch.__version__") == wheel.name.split("-")[1]
    assert evaluate(environment, "torch.ops.double(2), torch.other.NAME") == "4 right"
    digest = quilt("run", "--", "python", "-c", "import torch; print(torch.version.quilt_digest)")
    assert evaluate(environment, "torch.version.quilt_digest") == digest.stdout.strip()
    quilt("revert", environment)
    assert evaluate(environment, "hasattr(torch.version, 'quilt_digest')") == "False"
    assert evaluate(environment, "torch.ops.double(2), torch.other.NAME") == "1 wrong"

    build(quilt, sources)
    assert compiled(sources) == []


def test_a_rebuild_follows_the_series_the_sources_and_the_variables(quilt, sources, install):
    first = build(quilt, sources)
    assert compiled(sources) == ["add.cpp.o", "flavour.cpp.o"]

    quilt.replace("series", "fix-name    >=1.0", "fix-name    ==1.0.0")
    second = build(quilt, sources)
    assert compiled(sources) == [] and second != first
    assert "torch/names/table.py" not in zipfile.ZipFile(second).namelist()

    nccl = write(sources / "build/nccl", {"all_reduce.o": ""})
    third = build(quilt, sources, env={"USE_FLAVOUR": "7"})
    assert nccl.exists()
    assert compiled(sources) == ["flavour.cpp.o"] and third != second
    assert evaluate(install(third), "torch.lib.flavour()") == "7"

    write(sources, {"csrc/flavour.cpp": 'extern "C" int flavour() { return 8; }\n'})
    fourth = build(quilt, sources, env={"TORCH_CUDA_ARCH_LIST": "9.0"})
    assert evaluate(install(fourth), "torch.lib.flavour()") == "8" and not nccl.exists()


def test_a_patch_to_cpp_is_compiled_in(quilt, sources, install):
    flavour = {"csrc/flavour.cpp": 'extern "C" int flavour() { return 5; }\n'}
    quilt.add_patch("flavour", flavour, before=buildable.files())
    wheel = build(quilt, sources)
    assert evaluate(install(wheel), "torch.lib.flavour(), torch.ops.add(1, 2)") == "5 3"


def test_a_commit_over_a_patched_line_is_built_with_a_warning(quilt, sources, install):
    quilt("apply", sources)
    commit(sources, {"torch/ops.py": miniature.ops(add="b + a", double="2 * a")}, "Mine")
    result = quilt("build", sources, *CPU)
    assert "Your changes overlap fix-double" in result.stderr
    environment = install(quilt.root / result.stdout.strip())
    assert evaluate(environment, "torch.ops.add('a', 'b'), torch.other.NAME") == "ba right"
    assert_true_record(site_packages(environment))


def test_a_patch_that_was_undone_is_not_claimed(quilt, sources):
    quilt("apply", sources)
    git(sources, "revert", "HEAD")
    quilt.refuses("build", sources, *CPU, saying=["undo fix-name"], unchanged=sources)


def test_a_source_tree_that_was_unpacked_again_is_patched_again(quilt, tmp_path, install):
    quilt("apply", sources := write(tmp_path / "py torch", buildable.files()))
    write(sources, buildable.files())
    assert evaluate(install(build(quilt, sources)), "torch.other.NAME") == "right"


def test_everything_missing_is_named_at_once(quilt, sources, tmp_path):
    modules = "".join(f'[submodule "{n}"]\r\n\tpath = third_party/{n}\r\n' for n in "ab")
    commit(sources, {".gitmodules": modules}, "Submodules")
    write(sources, {"build/CMakeCache.txt": ""})
    quilt.refuses(
        *("build", sources, "--nccl", "system", "--disk", "1e6"),
        env={"CXX": "no-such-c++", "CUDA_HOME": str(tmp_path), "USE_STATIC_NCCL": "1"},
        saying=[
            "nothing is in third_party/a, third_party/b",
            "a build of your own",
            "submodule update --init --recursive",
            "no-such-c++ is not found",
            f"no nvcc in {tmp_path}/bin",
            "libnccl_static.a",
            "disk: ",
        ],
        unchanged=sources,
    )


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs a CUDA toolkit")
def test_cuda_is_the_default_and_its_architectures_are_checked(quilt, sources):
    assert "for the CPU" not in quilt("build", sources, "--check", status=None).stdout
    saying = ["cannot compile for 99.9"]
    quilt.refuses("build", sources, "--arch", "sm_90, 99.9", saying=saying, unchanged=sources)


@pytest.mark.parametrize(("driver", "only_ptx"), [("12.2", False), ("12.4", True), (None, True)])
def test_a_quick_cuda_build_suits_this_machine_s_gpu(sources, tmp_path, driver, only_ptx):
    """Some kernels have a body only for the architecture that the host picks them for."""
    programs = {"nvcc": "release 12.4", "nvidia-smi": driver and f"CUDA Version: {driver}"}
    for name, banner in programs.items():
        if banner:
            write(tmp_path, {name: f"#!/bin/sh\necho {banner}\n"})
            (tmp_path / name).chmod(0o755)
    plan = make_plan(Options(quick=True), sources, Version("2.0.0"), {"PATH": str(tmp_path)})
    assert plan.cuda and "TORCH_CUDA_ARCH_LIST" not in plan.variables
    assert ("ptx_only" in plan.variables.get("CMAKE_CUDA_COMPILER_LAUNCHER", "")) == only_ptx


def test_nccl_is_run_on_the_gpus_that_the_wheel_has_code_for(monkeypatch):
    for name in ("torch", "torch.distributed"):
        monkeypatch.setitem(sys.modules, name, mock.Mock())
    serves = runpy.run_path(str(Path(preflight.__file__).with_name("inside") / "collective.py"))[
        "serves"
    ]
    gpus = [(8, 0), (8, 6), (9, 0), (10, 0), (10, 3)]
    for architecture, served in {
        "sm_80": gpus[:2],
        "compute_86": gpus[1:],
        "compute_90a": [(9, 0)],
        "compute_100f": gpus[3:],
    }.items():
        assert [gpu for gpu in gpus if serves(architecture, gpu)] == served


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs a CUDA toolkit")
@pytest.mark.parametrize("quick", [False, True])
def test_a_quick_cuda_build_makes_no_machine_code(sources, tmp_path, quick):
    user = {**os.environ, "CMAKE_CUDA_COMPILER_LAUNCHER": "env"}
    plan = make_plan(Options(cuda=True, quick=quick), sources, Version("2.0.0"), user).variables
    write(tmp_path, {"kernel.cu": ""})
    launcher = plan["CMAKE_CUDA_COMPILER_LAUNCHER"].split(";")
    flags = [
        "-gencode",
        "arch=compute_80,code=sm_86",
        *plan.get("CMAKE_CUDA_FLAGS_DEBUG", "").split(),
    ]
    words = [*launcher, "nvcc", *flags, "--dryrun", "-c", tmp_path / "kernel.cu"]
    steps = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert (launcher[-1], "kind=ptx" in steps, "kind=elf" in steps) == ("env", quick, not quick)


def test_a_lapack_can_be_brought_as_a_package(quilt, sources, tmp_path):
    with zipfile.ZipFile(package := tmp_path / "lapack-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lapack-1.data/data/include/miniature_lapack.h", "")
        wheel.writestr(
            "lapack-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: lapack\nVersion: 1"
        )
        wheel.writestr("lapack-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("lapack-1.dist-info/RECORD", "")
    said = quilt("build", sources, *CPU, "--with", package).stderr
    assert "LAPACK: a determinant is right" in said and "No LAPACK" not in said


def test_a_missing_lapack_and_a_download_of_nccl_are_foretold(sources, monkeypatch, caplog):
    def said(**options):
        plan = make_plan(Options(cuda=True, **options), sources, Version("2.0.0"), {})
        caplog.clear()
        preflight.warn(plan, sources)
        return caplog.text

    monkeypatch.setattr(preflight, "_LAPACKS", ("no_such_lapack",))
    assert "No LAPACK" in said() and "clone NCCL" in said()
    assert "No LAPACK" in said(packages=["numpy"])
    assert not said(nccl="system", packages=["mkl-static"])
    write(sources, {"third_party/nccl/nccl/Makefile": ""})
    assert "NCCL" not in said()


@pytest.mark.parametrize("has_nccl", [False, True])
def test_a_build_that_clones_warns_once_and_of_the_tree_as_it_is(
    quilt, sources, tmp_path, has_nccl
):
    write(tmp_path, {"nvcc": "#!/bin/sh\necho release 12.4\n"})
    (nvcc := tmp_path / "nvcc").chmod(0o755)
    # A patch that does not fit stops the build right after its warnings.
    files = {"torch/ops.py": "", "third_party/nccl/nccl/Makefile": "" if has_nccl else None}
    commit(sources, files, "Upstream")
    head = git(sources, "rev-parse", "HEAD").strip()
    quilt.replace("releases.toml", miniature.commit_of("2.0.0"), head)
    words = ("build", "--upstream", sources, "--cuda", "--disk", "0")
    env = {"CUDACXX": str(nvcc)}
    unseen = quilt(*words, "--check", env=env)
    assert "Would clone" in unseen.stdout and "NCCL" not in unseen.stderr
    said = quilt.refuses(*words, env=env, saying=["fix-add does not apply"])
    assert said.count("will clone NCCL") == (not has_nccl)
    assert said.count("No LAPACK") == unseen.stderr.count("No LAPACK")


def test_a_cuda_wheel_requires_the_triton_that_the_sources_pin(sources):
    def requires(cuda, **user):
        plan = make_plan(Options(cuda=cuda), sources, Version("2.0.0"), user)
        return plan.variables.get("PYTORCH_EXTRA_INSTALL_REQUIREMENTS")

    write(sources, {".ci/docker/triton_version.txt": "3.9.0\r\n"})
    assert requires(True) == 'triton~=3.9.0; platform_system == "Linux"'
    assert requires(True, PYTORCH_EXTRA_INSTALL_REQUIREMENTS="mine") == "mine"
    assert requires(False) is None


def test_the_compiler_must_know_the_standard_that_the_sources_ask_for(quilt, sources, tmp_path):
    write(tmp_path, {"old": '#!/bin/sh\ncase "$*" in *c++20*) exit 1;; esac\nexec c++ "$@"\n'})
    (old := tmp_path / "old").chmod(0o755)
    words, env = ("build", sources, *CPU, "--check"), {"CXX": str(old)}
    assert "Would build" in quilt(*words, env=env).stdout
    commit(sources, {"CMakeLists.txt": "set(CMAKE_CXX_STANDARD\n    20 CACHE STRING x)\n"}, "Newer")
    quilt.refuses(*words, env=env, saying=["-std=c++20 does not work"], unchanged=sources)


def test_a_cpp_library_too_old_for_the_system_s_libraries_is_named(quilt, sources, tmp_path):
    def link(name, source, *words):
        command = ["cc", "-shared", "-fPIC", "-o", name, "-x", "c", "-", "-x", "none", *words]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    write(tmp_path, {"new/symbols": "CXXABI_9.9 { newer; };"})
    link(
        "new/libstdc++.so",
        "void newer() {}",
        "-Wl,--version-script=new/symbols,-soname,libstdc++.so.6",
    )
    link("libprotobuf.so", "void newer(); void use() { newer(); }", "new/libstdc++.so")
    words = ("build", sources, *CPU, "--check")
    env = {"USE_SYSTEM_LIBS": "1", "LDFLAGS": f"-L{tmp_path}"}
    quilt.refuses(*words, env=env, saying=["newer@CXXABI_9.9", "LDFLAGS="], unchanged=sources)
    env["LDFLAGS"] += f" -L{tmp_path}/new"
    assert "Would build" in quilt(*words, env=env).stdout


def test_options_beat_variables_which_beat_defaults(quilt, sources):
    def plan(*words, **variables):
        return quilt("build", sources, "--check", "--disk", "0", *words, env=variables).stdout

    assert "the CPU, gloo, optimised, 7 jobs" in plan(USE_CUDA="0", MAX_JOBS="7")
    assert "the CPU, gloo, unoptimised, 3 jobs" in plan(
        "--cpu", "--quick", "--jobs", "3", USE_CUDA="1", MAX_JOBS="7"
    )
    assert "Torchquilt-Patch" not in git(sources, "log")


@pytest.mark.parametrize("name", ["ccache", "sccache"])
def test_a_compiler_cache_is_used(quilt, sources, tmp_path, name):
    if name == "sccache" and shutil.which("ccache"):
        pytest.skip("ccache is preferred")
    calls = tmp_path / "calls"
    write(tmp_path, {f"bin/{name}": f'#!/bin/sh\necho "$@" >> "{calls}"\nexec "$@"\n'})
    (tmp_path / "bin" / name).chmod(0o755)
    build(quilt, sources, env={"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"})
    assert "add.cpp" in calls.read_text()


def test_the_first_compiler_error_is_shown(quilt, sources):
    broken = '#warning "error: not this"\n' * 30 + "int first = undeclared;\n" + "int;;{\n" * 30
    commit(sources, {"csrc/add.cpp": broken}, "Break it")
    error = quilt("build", sources, *CPU, status=1).stderr.partition("the build failed")[2]
    assert "add.cpp:31:" in error.splitlines()[2] and "undeclared" in error.splitlines()[2]
    assert "not this" not in error and "build.log" in error and len(error.splitlines()) < 16


def test_an_error_of_cmake_is_shown(quilt, sources):
    commit(sources, {"CMakeLists.txt": buildable.CMAKE + "message(FATAL_ERROR Boom)\n"}, "Break")
    error = quilt("build", sources, *CPU, status=1).stderr
    assert "CMake Error" in error and "Boom" in error and "Traceback" not in error


@pytest.mark.parametrize(
    ("old", "new", "saying"),
    [("USE_GLOO", "0", "gloo was asked for, and is not in it"), ("a + b", "a * b", "gave 2")],
)
def test_a_wheel_that_does_not_work_is_not_delivered(quilt, sources, old, new, saying):
    commit(sources, {"csrc/add.cpp": buildable.ADD.replace(old, new)}, "Break it")
    assert saying in quilt("build", sources, *CPU, status=1).stderr
    assert not list(quilt.root.glob("dist/*"))


def test_an_interrupted_build_stops_its_steps_and_resumes(quilt, sources, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    quilt.env["GATE"] = str(gate)
    process = quilt.start("build", sources, *CPU)
    with gate.open("wb", buffering=0) as writer:  # Opens when all is compiled, before the link.
        process.send_signal(signal.SIGTERM)
        assert "run the same command again" in process.communicate()[0]
        assert process.returncode == 130
        with pytest.raises(BrokenPipeError):
            writer.write(b"nobody reads")
    gate.unlink()
    gate.touch()
    assert build(quilt, sources).exists() and compiled(sources) == []


def test_without_a_checkout_it_clones_the_recorded_commit(quilt, sources, tmp_path):
    allow = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "protocol.file.allow"}
    allow["GIT_CONFIG_VALUE_0"] = "always"
    module = make_repo(tmp_path / "module", {"LICENSE": "Free.\n"})
    git(sources, "submodule", "add", module.as_uri(), "third_party/module", env=allow)
    commit(sources, {}, "Add a submodule")
    recorded = git(sources, "rev-parse", "HEAD").strip()
    commit(sources, {"csrc/add.cpp": "#error main has moved on\n"}, "Later")
    quilt.replace("releases.toml", miniature.commit_of("2.0.0"), recorded)
    clone = quilt.root / "pytorch-2.0.0"

    module.rename(tmp_path / "away")
    words = ("--upstream", sources.as_uri())
    quilt.refuses("build", *words, *CPU, env=allow, saying=["cannot clone torch 2.0.0"])
    assert not clone.exists()

    (tmp_path / "away").rename(module)
    assert build(quilt, *words, env=allow).exists()
    assert (clone / "third_party/module/LICENSE").exists()
    assert git(clone, "rev-parse", "HEAD~3").strip() == recorded

    commit(clone / "third_party/module", {"LICENSE": "Newer.\n"}, "Move on")
    quilt.refuses("build", *CPU, saying=["third_party/module: at another commit"])


def test_what_is_not_sources_is_refused(quilt, environment, tmp_path):
    quilt.refuses("build", environment, saying=["does not hold PyTorch's sources"])
    quilt.refuses("build", tmp_path / "nowhere", saying=["does not exist"])
    quilt.refuses("build", tmp_path, "--cpu", "--arch", "9.0", saying=["are for CUDA"])
