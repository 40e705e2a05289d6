"""A rehearsal leaves nothing behind, and sends nothing. These commands need no torch."""

import ctypes
import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from rehearsing import contents, rehearse, script

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")

CHANGES = {
    "the shell": """
        echo new > out/new; echo more >> notes.txt; : > out/checkpoint-1/weights; mkdir -p a/b/../c
        cp -a out copy; mv out/checkpoint-2 moved; echo again >> moved/deep/state; rm -r out/checkpoint-1
        ln notes.txt hard; echo through >> hard; echo linked > shortcut/file
        ln -s moved/deep soft; sed -i s/old/OLD/ notes.txt
        chmod 600 notes.txt; touch copy/new; cd soft; echo here > file; pwd -P | sed 's|.*/moved|moved|'; cd -P ../..
        printf '#!/bin/sh\\necho it runs\\n' > run; chmod +x run; ./run; rmdir moved 2>/dev/null || echo not empty
        """,
    "Python": """python3 - <<'END'
import os, shutil, sqlite3, tempfile
from pathlib import Path
shutil.copytree("out", "copy")
shutil.rmtree("out/checkpoint-2")
os.replace("out/checkpoint-1", "out/best")
with tempfile.NamedTemporaryFile(dir="out", delete=False) as file:
    file.write(b"whole")
os.replace(file.name, "out/best/weights")
with open("notes.txt", "r+") as file:
    file.write("N")
os.fchmod(os.open("untouched", os.O_RDONLY), 0o600)
sqlite3.connect("out/runs.db").execute("create table runs (loss)")
os.remove("out/runs.db")
print([(entry.name, entry.is_dir(follow_symlinks=False)) for entry in sorted(os.scandir(), key=str)])
print(Path("shortcut/best").resolve().relative_to(Path.cwd()))
print(os.path.islink("out"), os.path.exists("out/checkpoint-1"))
END
        """,
}
SHOW = "find . -printf '%p %y %l\\n' | sort; grep -r '' . | sort"


def with_work_in_it(folder):
    for name, text in {"notes.txt": "old", "out/checkpoint-1/weights": "1", "out/checkpoint-2/deep/state": "2"}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    (folder / "untouched").touch()
    (folder / "shortcut").symlink_to("out")
    return folder


@pytest.mark.parametrize("program", CHANGES)
def test_a_command_sees_its_own_changes_and_the_files_stay(tmp_path, program):
    command = ["sh", "-ec", f"{CHANGES[program]}\n{SHOW}"]
    really = subprocess.check_output(command, cwd=with_work_in_it(tmp_path / "real"), text=True)
    folder = with_work_in_it(tmp_path / "my folder é")
    (tmp_path / "tmp").mkdir()
    before = contents(folder)
    done = rehearse(folder, "--", *command, TMPDIR=str(tmp_path / "tmp"))
    assert done.printed == really
    assert contents(folder) == before
    assert os.listdir(tmp_path / "tmp") == []


def test_the_kernel_stops_a_program_that_goes_round_the_layer(tmp_path):
    if ctypes.CDLL(None).syscall(444, 0, 0, 1) < 3:
        pytest.skip("this kernel has no Landlock")
    before = contents(with_work_in_it(tmp_path))
    done = rehearse(tmp_path, "--", "env", "-u", "LD_PRELOAD", "sh", "-c", "echo lost > notes.txt; rm -r out")
    assert "Permission denied" in done.printed
    assert contents(tmp_path) == before


def test_with_compute_the_files_are_real(tmp_path):
    rehearse(tmp_path, "--compute", "--", "sh", "-c", "echo kept > file")
    assert (tmp_path / "file").read_text() == "kept\n"


SETTINGS = b'{"blocksize": 64}'
TENSORS = {
    "state": {"dtype": "U8", "shape": [len(SETTINGS)], "data_offsets": [2**20, 2**20 + len(SETTINGS)]},
    "weight": {"dtype": "U8", "shape": [2**20], "data_offsets": [0, 2**20]},
}
HEADER = struct.pack("<Q", len(json.dumps(TENSORS))) + json.dumps(TENSORS).encode()
WEIGHTS = HEADER + b"\1" * 2**20 + SETTINGS


@pytest.fixture
def server():
    """Stands in for the hub, and for a tracker. Every file that it has is WEIGHTS."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            start, _, last = self.headers.get("Range", f"bytes=0-{len(WEIGHTS) - 1}")[6:].partition("-")
            body = WEIGHTS[int(start) : int(last) + 1]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", hashlib.sha256(WEIGHTS).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            server.requests.append((self.command, len(body) if self.command == "GET" else 0))
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def with_the_hub(folder, server, code):
    hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(folder / "cache"), "HF_HUB_OFFLINE": "0", "HF_TOKEN": "made-up"}
    return rehearse(folder, "--", sys.executable, script(folder, code), **hub)


def test_of_weights_only_the_header_and_the_settings_are_fetched(tmp_path, server):
    code = """
        import hashlib
        from huggingface_hub import hf_hub_download
        print(hashlib.sha256(open(hf_hub_download("a/model", "model.safetensors"), "rb").read()).hexdigest())
        """
    done = with_the_hub(tmp_path, server, code)
    assert hashlib.sha256(HEADER + bytes(2**20) + SETTINGS).hexdigest() in done.printed
    assert sum(size for _, size in server.requests) == len(HEADER) + len(SETTINGS)
    assert not (tmp_path / "cache").exists()


def test_a_data_set_is_fetched_whole(tmp_path, server):
    code = """
        import hashlib
        from huggingface_hub import hf_hub_download
        path = hf_hub_download("a/set", "rows.safetensors", repo_type="dataset")
        print(hashlib.sha256(open(path, "rb").read()).hexdigest())
        """
    assert hashlib.sha256(WEIGHTS).hexdigest() in with_the_hub(tmp_path, server, code).printed


def test_nothing_is_pushed_to_the_hub(tmp_path, server):
    code = """
        from huggingface_hub import HfApi, create_repo
        name = create_repo("me/model").repo_id
        HfApi().upload_file(path_or_fileobj=b"garbage", path_in_repo="model.safetensors", repo_id=name)
        print("pushed to", name)
        HfApi().create_discussion(name, "Not one of the usual uploads")
        """
    done = with_the_hub(tmp_path, server, code)
    assert "pushed to me/model" in done.printed
    assert "sends nothing to the hub" in done.printed
    assert "Nothing was pushed" in done.doubts
    assert server.requests == []


def test_a_tracker_gets_nothing_and_the_commands_own_server_works(tmp_path, server):
    code = f"""
        import socket, urllib.request
        with socket.create_server(("127.0.0.1", 0)) as own:
            socket.create_connection(own.getsockname())
            print("reached its own")
        urllib.request.urlopen("{server.url}", data=b"loss=1")
        """
    done = rehearse(tmp_path, "--", sys.executable, script(tmp_path, code))
    assert "reached its own" in done.printed
    assert "Connection refused" in done.printed
    assert server.requests == []
