"""`vramlab rehearse` without torch's CUDA build: its arguments, its build and its messages."""

import json
import shutil
import sys

import pytest
import torch

from vramlab import find_gpu, gpu_names
from vramlab.commands import main
from vramlab.simulator import build
from vramlab.simulator.cards import GENERATIONS

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
ON_A_T4 = ["rehearse", "--gpu", "T4", "--compute"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache é"))
    return tmp_path / "my cache é"


def test_every_nvidia_card_of_the_catalogue_has_its_generation():
    assert [name for name in gpu_names() if find_gpu(name).capability not in GENERATIONS] == ["MI300X"]


def test_it_builds_once(cache, monkeypatch):
    first = build.built_folder()
    monkeypatch.setenv("CC", "no-such-compiler")
    assert build.built_folder() == first
    assert cache in first.parents


def test_the_commands_arguments_arrive_unchanged(cache, capfd):
    arguments = ["--per_device_train_batch_size=2", "--json", "--", "--gpu", "a b", "$HOME"]
    main([*ON_A_T4, "--", "printf", "%s\n", *arguments])
    printed = capfd.readouterr()
    assert printed.out.splitlines() == arguments
    assert "preload" not in printed.err  # the cache's path has a space in it


def test_a_command_that_never_uses_the_card_proves_nothing(capfd):
    assert main([*ON_A_T4, "--json", "--", "echo", "hello"]) == 2
    printed = capfd.readouterr()
    assert json.loads(printed.out)["verdict"] == "unknown"
    assert printed.err == "hello\n"


def test_the_environments_own_sitecustomize_still_runs(tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("print('theirs ran')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    main([*ON_A_T4, "--", sys.executable, "-c", "pass"])
    assert capfd.readouterr().out == "theirs ran\n"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["rehearse", "--gpu", "T4", "no-such-script.py"], "There is no file no-such-script.py"),
        (["rehearse", "--gpu", "T4", "train.py", "--lr", "3"], "Put -- before your script"),
        (["rehearse", "--gpu", "T4", "--steps", "0", "--", "true"], "--steps takes a number"),
        (["rehearse", "--gpu", "T4", "--steps", "²", "--", "true"], "--steps takes a number"),
        (["rehearse", "--gpu", "T4", "--n-gpus", "0", "--", "true"], "--n-gpus takes a number"),
        (["rehearse", "--gpu", "T4", "--snapshot", __file__, "--", "true"], "exists already"),
        (["rehearse", "--gpu", "T4", "--snapshot", "no/such/folder", "--", "true"], "Cannot write in no/such"),
        (["rehearse", "--gpu", "MI300X", "--compute", "--", "true"], "only NVIDIA's cards"),
        (["rehearse", "--gpu", "T44", "--compute", "--", "true"], "Unknown GPU"),
        ([*ON_A_T4, "--", "no-such-command"], "Cannot run 'no-such-command'"),
        (ON_A_T4, "required: COMMAND"),
    ],
)
def test_a_wrong_command_line_is_explained(capfd, arguments, says):
    assert main(arguments) == 2
    assert says in capfd.readouterr().err


@pytest.mark.parametrize(
    ("compiler", "says"), [("no-such-compiler", "needs a C compiler"), ("false", "could not build")]
)
def test_a_missing_or_broken_compiler_is_named(cache, monkeypatch, capfd, compiler, says):
    monkeypatch.setenv("CC", compiler)
    assert main([*ON_A_T4, "--", "true"]) == 2
    assert says in capfd.readouterr().err


def test_it_needs_linux(monkeypatch, capfd):
    monkeypatch.setattr(sys, "platform", "win32")
    assert main([*ON_A_T4, "--", "true"]) == 2
    assert "needs Linux" in capfd.readouterr().err


@pytest.mark.skipif(torch.version.cuda is not None, reason="needs torch's build for CPUs")
def test_a_torch_without_cuda_stops_the_command(capfd):
    assert main([*ON_A_T4, "--", sys.executable, "-c", "import torch; print('it trained on the CPU')"]) == 2
    printed = capfd.readouterr()
    assert printed.out == ""
    assert "setup --simulator" in printed.err


def test_a_python_without_torch_is_named(capfd):
    hide_libraries = "import sys; sys.path = [p for p in sys.path if 'site-packages' not in p]"
    assert main([*ON_A_T4, "--", sys.executable, "-c", f"{hide_libraries}; import torch"]) == 2
    assert "has no torch" in capfd.readouterr().err
