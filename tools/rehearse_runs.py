"""Rehearse runs that others published from real GPUs, for data/rehearsed-runs.jsonl and docs/accuracy.md.

python tools/rehearse_runs.py fakegpu b2-s512     the rows with one of these in their ids; about 30 s each
python tools/rehearse_runs.py --stored            every row that has an answer; about 45 minutes

Each row gets its own libraries, in ~/.cache/vramlab/environments. Have uv on the PATH, or each takes about 7 GB.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from environments import python_with
from recipes import recipe_of, settings_for, versions_for
from rehearsals_section import PAGE, updated_page
from scores import REHEARSED_RUNS, Row, real_runs, rehearsal_errors, rehearsed_runs

from vramlab.core.files import DATA

SCRIPTS = Path(__file__).parent / "ordinary_scripts"
KEPT = ("source", "gpu", "n_gpus", "verdict", "steps", "peak_bytes", "reserved_bytes", "stages", "not_checked")


def rehearse(row: Row, python: Path | None = None, snapshot: Path | None = None) -> Row:
    """`python` takes the place of the row's own libraries."""
    recipe = recipe_of(row)
    assert recipe
    settings = settings_for(row, recipe)
    versions = versions_for(row, recipe)
    options = ["--gpu", recipe.gpu or settings["gpu"], "--n-gpus", str(settings.get("n_gpus", 1))]
    if recipe.steps:
        options += ["--steps", recipe.steps]
    if snapshot:
        options += ["--snapshot", str(snapshot.resolve())]

    with tempfile.TemporaryDirectory() as folder:
        config = DATA / "configs" / f"{Path(settings['model']).name}.json"
        if config.exists():  # the catalogue lacks this model
            shutil.copy(config, Path(folder, "config.json"))
            settings["model"] = folder
        if "tokenizer" in settings:
            fetch_tokenizer(settings["tokenizer"])
        command = [str(python or python_with(versions)), str(SCRIPTS / recipe.script), json.dumps(settings)]
        done = subprocess.run(
            [sys.executable, "-m", "vramlab", "rehearse", *options, "--json", "--", *command],
            capture_output=True,
            text=True,
            cwd=folder,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},  # so that each machine takes the catalogue's shapes
        )

    answer = json.loads(done.stdout or "{}")
    if not answer or (answer["verdict"] == "unknown" and answer["exit_status"]):
        raise RuntimeError(f"{row['id']} did not run:\n{done.stderr[-4000:]}")
    failure = answer["failure"] and {key: answer["failure"][key] for key in ("stage", "step", "message")}
    kept = {key: answer[key] for key in KEPT}
    return {"id": row["id"], "script": recipe.script, **kept, "failure": failure, "versions": versions}


def fetch_tokenizer(name: str) -> None:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if not try_to_load_from_cache(name, "tokenizer.json"):
        snapshot_download(name, allow_patterns="*.json")


def store(answer: Row) -> None:
    answers = rehearsed_runs() | {answer["id"]: answer}
    lines = [json.dumps(answers[name]) + "\n" for name in real_runs() if name in answers]
    REHEARSED_RUNS.write_text("".join(lines), encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help="parts of ids")
    parser.add_argument("--stored", action="store_true", help="every row that has an answer")
    parser.add_argument("--snapshot", type=Path, help="for one row: save torch's memory snapshot")
    options = parser.parse_args()

    runs = {name: row for name, row in real_runs().items() if recipe_of(row)}
    names = []
    for part in options.names:
        names += [part] if part in runs else [name for name in runs if part in name]
    if options.stored:
        names += rehearsed_runs()
    if not names:
        parser.error("Name some of these rows:\n" + "\n".join(runs))

    status = 0
    for name in dict.fromkeys(names):
        try:
            answer = rehearse(runs[name], snapshot=options.snapshot)
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(error, file=sys.stderr)
            status = 1
            continue
        store(answer)
        errors = [f"{counter} {error:+.2%}" for counter, error in rehearsal_errors(answer).items()]
        print(name, answer["verdict"], *errors, flush=True)
    PAGE.write_text(updated_page(), encoding="utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main())
