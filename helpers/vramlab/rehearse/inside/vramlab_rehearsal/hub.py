"""The hub during a rehearsal: it is only read, and of a model's weights only the headers are fetched.

Everything that is downloaded goes to the layer over the files, so no hollow file enters the real cache.
"""

import json
import struct
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any
from unittest.mock import MagicMock

from simulated_kernels import notes
from simulated_kernels.imports import after_import, around
from simulated_kernels.launches import card

OTHER_WEIGHTS = (".bin", ".pth", ".pt", ".ckpt", ".gguf", ".onnx", ".h5", ".msgpack", ".ot", ".tflite")
SMALL_FILE_BYTES = 2**24
SETTINGS_BYTES = 2**10  # a quantized weight keeps its shape and its kind in a tiny tensor of integers
UPLOADS = """create_repo create_commit create_branch create_tag upload_file upload_folder upload_large_folder
    preupload_lfs_files delete_file delete_folder delete_repo update_repo_settings"""

models_file = ContextVar("models_file", default="")  # the name of what is being fetched, unless it is a data set's


@after_import("huggingface_hub.utils._http")
def only_read(http: Any) -> None:
    @around(http, "get_session")
    def guarded_session(get_session: Any) -> Any:
        session = get_session()
        if "send" not in vars(session):
            around(session, "send")(send_if_it_reads)
        return session


def send_if_it_reads(send: Any, request: Any, **options: Any) -> Any:
    from huggingface_hub import constants, errors

    if request.method not in ("GET", "HEAD") and "/paths-info/" not in str(request.url):
        raise errors.OfflineModeIsEnabled("vramlab: a rehearsal sends nothing to the hub.")
    card.simulator_allow_the_hub(True)
    try:
        return send(request, **options)
    except Exception as error:
        if "Connect" not in type(error).__name__ or not str(request.url).startswith(constants.ENDPOINT):
            raise
        constants.HF_HUB_OFFLINE = True  # or each file would be tried again and again, for minutes
        raise errors.OfflineModeIsEnabled(f"The hub cannot be reached: {error}") from error
    finally:
        card.simulator_allow_the_hub(False)


@after_import("huggingface_hub.hf_api")
def upload_nothing(api: Any) -> None:
    def pretend(name: str) -> Any:
        def upload(*args: Any, **kwargs: Any) -> Any:
            notes.write_once("not_pushed")
            if name != "create_repo":
                return MagicMock()
            repository = kwargs.get("repo_id") or next(arg for arg in args if isinstance(arg, str))
            return api.RepoUrl(repository if "/" in repository else f"rehearsal/{repository}")

        return upload

    for name in UPLOADS.split():
        setattr(api.HfApi, name, pretend(name))
        setattr(api, name, pretend(name))


@after_import("huggingface_hub.file_download")
def fetch_only_headers(downloads: Any) -> None:
    def remember_the_file(download: Any, **options: Any) -> Any:
        models_file.set(options["filename"] if options["repo_type"] == "model" else "")
        return download(**options)

    around(downloads, "_hf_hub_download_to_cache_dir")(remember_the_file)
    around(downloads, "_hf_hub_download_to_local_dir")(remember_the_file)

    @around(downloads, "http_get")
    def fetch(http_get: Any, url: str, file: Any, **options: Any) -> None:
        name = models_file.get()
        size = options.get("expected_size") or 0
        if not name.endswith(".safetensors") and not (name.endswith(OTHER_WEIGHTS) and size > SMALL_FILE_BYTES):
            return http_get(url, file, **options)
        with open(file.name, "r+b") as hollow:  # `file` can only append
            hollow.truncate(size)
            if name.endswith(".safetensors"):
                write_header(hollow, url, options.get("headers") or {})


def write_header(file: Any, url: str, headers: dict[str, str]) -> None:
    from huggingface_hub.utils import get_session, hf_raise_for_status

    def fetched(start: int, end: int) -> bytes:
        response = get_session().get(url, headers={**headers, "Range": f"bytes={start}-{end - 1}"})
        hf_raise_for_status(response)
        return response.content if response.status_code == 206 else response.content[start:end]

    (length,) = struct.unpack("<Q", fetched(0, 8))
    header = fetched(8, 8 + length)
    file.write(struct.pack("<Q", length) + header)

    starts, ends = [], []
    for tensor in json.loads(header).values():
        start, end = tensor.get("data_offsets", (0, 0))
        if 0 < end - start < SETTINGS_BYTES and tensor["dtype"].startswith(("U", "I")):
            starts.append(8 + length + start)
            ends.append(8 + length + end)
    with ThreadPoolExecutor(8) as threads:
        for start, values in zip(starts, threads.map(fetched, starts, ends), strict=True):
            file.seek(start)
            file.write(values)
