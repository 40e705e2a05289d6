import importlib.util
import re
import subprocess
import sys

import nbformat
import pytest
from build_notebooks import LESSONS, ROOT, SOURCES, from_source

each_lesson = pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)


def stored(source):
    return nbformat.read(ROOT / "notebooks" / f"{source.stem}.ipynb", as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_every_notebook_has_a_source():
    assert [path.stem for path in sorted((ROOT / "notebooks").glob("*.ipynb"))] == [s.stem for s in SOURCES] != []


@each_lesson
def test_the_notebook_is_in_step_with_its_source(source):
    def content(notebook):
        return [(cell.cell_type, cell.source, cell.metadata) for cell in notebook.cells]

    assert content(stored(source)) == content(from_source(source)), "run tools/build_notebooks.py"


@each_lesson
def test_the_stored_outputs_are_fit_to_read(source):
    notebook = stored(source)
    nbformat.validate(notebook)
    assert "widgets" not in notebook.metadata  # GitHub would refuse to show it
    for cell in code_cells(notebook)[1:]:
        if re.search(r"^\s*(print|advice|bars|curves|timelines)\(", cell.source, re.MULTILINE):
            assert cell.outputs, "nbval compares nothing in a cell without stored output"
        for output in cell.outputs:
            assert output.output_type != "error" and output.get("name") != "stderr"
            data = output.get("data", {})
            assert not re.search(r"(?<![\w.])/\w+/\w+", output.get("text", "") + data.get("text/plain", ""))
            assert "image/png" not in data or "Source: " in output.metadata["image/png"]["alt"]


@pytest.mark.parametrize("source", LESSONS, ids=lambda path: path.stem)
def test_links_lead_to_lessons_that_exist(source):
    targets = re.findall(r"\]\((\w+)\.ipynb\)", source.read_text(encoding="utf-8"))
    assert targets == [later.stem for later in SOURCES if later > source][:1]  # the last leads to the planner


@each_lesson
def test_the_first_cell_is_the_same_everywhere_and_idle_when_installed(source, monkeypatch, capsys):
    cell = code_cells(from_source(source))[0].source
    assert cell.replace(",zero]", "]") == code_cells(from_source(SOURCES[0]))[0].source
    monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: pytest.fail("it ran pip"))
    exec(cell, {})
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("route", ["git", "wheel", "neither"])
def test_the_first_cell_installs_without_replacing_torch(route, monkeypatch, tmp_path):
    cell, commands, find_spec = code_cells(from_source(SOURCES[0]))[0].source, [], importlib.util.find_spec
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "vramlab" else find_spec(name))
    monkeypatch.setattr(subprocess, "run", lambda pip, **_: commands.append(pip) or subprocess.CompletedProcess(pip, 0))
    if route == "neither":
        with pytest.raises(SystemExit, match="git URL in SOURCE, or upload"):
            exec(cell, {})
        return
    wheel = tmp_path / "vramlab-0.1.0-py3-none-any.whl"
    wheel.touch()
    exec(cell.replace('SOURCE = ""', 'SOURCE = "file:///course"') if route == "git" else cell, {})
    assert f"vramlab[lessons] @ {'git+file:///course' if route == 'git' else wheel.as_uri()}" in commands[0]
    assert {f"{name}=={importlib.metadata.version(name)}" for name in ("torch", "ipywidgets")} <= set(commands[0])


def test_a_wrong_formula_makes_nbval_fail(tmp_path):
    notebook = stored(SOURCES[0])
    cells = code_cells(notebook)
    figure = next(cell for cell in cells if cell.source.startswith("seven = "))
    one_moment = "import vramlab.formulas.optimizer as o\no._state = lambda optimizer, weight: weight.n_bytes"
    notebook.cells = [
        cells[1],
        figure,
        nbformat.v4.new_code_cell(one_moment),
        nbformat.from_dict({**figure, "id": "x"}),
    ]
    nbformat.write(notebook, tmp_path / "lesson.ipynb")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--nbval",
        "--nbval-current-env",
        "-q",
        "--tb=no",
        "lesson.ipynb",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.startswith("...F"), result.stdout
