import json
import shutil

import pytest

import course
from vramlab.cli import main


def test_init_clears_outputs_and_never_overwrites(tmp_path, capsys):
    folder = tmp_path / "my course é"
    assert main(["init", str(folder), "--json"]) == 0
    first, second, *rest = json.loads(capsys.readouterr().out)["created"]
    assert first == course.FIRST_LESSON
    cells = json.loads((folder / first).read_text(encoding="utf-8"))["cells"]
    assert {(len(c["outputs"]), c["execution_count"]) for c in cells if c["cell_type"] == "code"} == {(0, None)}

    (folder / first).write_text("my work")
    (folder / second).unlink()
    assert main(["init", str(folder), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "folder": str(folder),
        "created": [second],
        "kept": [first, *rest],
    }
    assert (folder / first).read_text() == "my work"


def test_init_on_a_file_says_so(tmp_path, capsys):
    (tmp_path / "notes").write_text("mine")
    assert main(["init", str(tmp_path / "notes")]) == 2
    assert "a file has that name" in capsys.readouterr().err


class Machine:
    """course.py in an empty folder, with the programs that it starts replaced by a list of their names."""

    def __init__(self, folder, monkeypatch):
        self.started, self.install = [], lambda: 0
        for name in ("constraints.txt", "pyproject.toml"):
            shutil.copy(course.ROOT / name, folder)
        for name in ("VENV", "PYTHON", "STAMP", "MY_COURSE", "ROOT"):
            monkeypatch.setattr(course, name, folder / getattr(course, name).relative_to(course.ROOT))
        monkeypatch.setattr(course.subprocess, "call", self.call)

    def call(self, command, **options):
        if command[2] == "venv":
            course.PYTHON.parent.mkdir(parents=True, exist_ok=True)
            course.PYTHON.touch()
        if "--version" not in command:
            self.started.append(command[2])
        return self.install() if "install" in command else 0

    def run(self, *arguments):
        self.started = []
        assert course.main(list(arguments)) == 0
        return self.started


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def test_it_installs_once_and_again_when_the_pins_change(machine):
    assert machine.run() == ["venv", "pip", "vramlab", "jupyterlab"]
    assert machine.run("--no-browser") == ["vramlab", "jupyterlab"]
    assert machine.run("test") == ["ruff", "ruff", "mypy", "pytest"]
    (course.ROOT / "constraints.txt").write_text("newer")
    assert machine.run("setup") == ["pip"]


@pytest.mark.parametrize("ending", [KeyboardInterrupt, SystemExit], ids=["interrupted", "failed"])
def test_an_unfinished_install_starts_afresh(machine, ending):
    def install():
        if ending is KeyboardInterrupt:
            raise KeyboardInterrupt
        return 1

    machine.install = install
    with pytest.raises(ending):
        machine.run("setup")
    machine.install = lambda: 0
    assert machine.run("setup") == ["venv", "pip"]


def test_a_wrong_python_is_named(machine, monkeypatch):
    monkeypatch.setattr(course.sys, "version_info", (3, 10, 0))
    with pytest.raises(SystemExit, match=r"3\.11 to 3\.13, and this is 3\.10"):
        machine.run("setup")
