"""Rank 0 of several. The others do not run: torch's fake process group answers as if they were copies of this one."""

import os
import sys
from typing import Any

import torch
from simulated_kernels import notes
from simulated_kernels.imports import after_import, around
from torch.distributed import device_mesh
from torch.distributed import distributed_c10d as c10d

from . import HAS_ONLY_RANK_0


def is_alone() -> bool:
    return c10d.is_initialized() and "fake" in c10d.get_backend_config()


@around(c10d, "init_process_group")
def join_alone(join: Any, *args: Any, **kwargs: Any) -> None:
    # Importing this makes the backend "fake" known.
    from torch.testing._internal.distributed.fake_pg import FakeStore

    given = dict(zip(("backend", "init_method", "timeout", "world_size", "rank"), args, strict=False)) | kwargs
    if not HAS_ONLY_RANK_0:
        return join(*args, **kwargs)
    if given.get("rank", -1) > 0:  # the script started this rank by itself, with `spawn`
        os._exit(0)
    world_size = given["world_size"] if given.get("world_size", -1) > 0 else int(os.environ.get("WORLD_SIZE", 1))
    notes.write("ranks", str(world_size))
    join("cpu:fake,cuda:fake", store=FakeStore(), rank=0, world_size=world_size)


@around(c10d, "_new_process_group_helper")
def never_wait_for_the_others(
    make: Any, size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kwargs: Any
) -> Any:
    """A group may ask for a backend of its own, such as gloo."""
    if is_alone():
        backend = c10d.Backend("cpu:fake,cuda:fake")
        kwargs["backend_options"] = None
    return make(size, rank, ranks, backend, *args, **kwargs)


torch.distributed.init_process_group = c10d.init_process_group
vars(device_mesh)["init_process_group"] = c10d.init_process_group  # a mesh joins by itself


def without_shapes(collective: Any, group: Any, output: torch.Tensor, given: torch.Tensor, *args: Any) -> Any:
    """NCCL looks only at the numbers of elements. The fake group would compare the shapes."""
    return collective(group, output.view(-1), given.reshape(-1), *args)


for name in ("all_gather_single", "reduce_scatter_single", "_allgather_base", "_reduce_scatter_base"):
    if hasattr(c10d.ProcessGroup, name):  # torch 2.13 renamed them
        around(c10d.ProcessGroup, name)(without_shapes)


@around(torch.nn.parallel.DistributedDataParallel, "_pre_forward")
def reduce_nothing(pre_forward: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """DDP waits for each bucket to come back from the group, and a fake group sends nothing back."""
    from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

    if is_alone() and not model._comm_hooks:
        model.register_comm_hook(None, noop_hook)
    return pre_forward(model, *args, **kwargs)


@after_import("torch.distributed.checkpoint.utils")
def save_one_shard(checkpoints: Any) -> None:
    """A sharded checkpoint compares the ranks' plans, and would find that all of them hold the same shard."""

    @around(checkpoints._DistWrapper, "__init__")
    def without_the_others(initialise: Any, wrapper: Any, group: Any, use_dist: bool, *args: Any) -> None:
        initialise(wrapper, group, use_dist and not is_alone(), *args)


@after_import("torch.distributed.fsdp.fully_sharded_data_parallel")
def save_own_optimizer_state(fsdp: Any) -> None:
    """FSDP 1 asks the other ranks which weights they hold, and copies of this rank cannot tell it."""

    @around(fsdp, "_optim_state_dict")
    def without_the_others(gather: Any, **options: Any) -> Any:
        if not is_alone():
            return gather(**options)
        notes.write_once("optimizer_not_gathered")
        return options["optim_state_dict"]


@after_import("torch.distributed.launcher.api")
def on_one_machine(launcher: Any) -> None:
    @around(launcher, "launch_agent")
    def refuse_several(launch: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        if config.min_nodes > 1:  # it would wait for the other machines for ever
            notes.write_once("several_machines")
            sys.exit(1)
        return launch(config, *args, **kwargs)
