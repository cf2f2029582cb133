"""Chooses the devices to train on. Each GPU is tested by the worker process that will use it."""

import logging
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import replace

from ablate.errors import AblateError
from ablate.training.messages import Hardware
from ablate.workers.local import Local
from ablate.workers.pool import Pool
from ablate.workers.protocol import ALL_GPUS, Failure
from ablate.workers.tasks import CountGpus, Probe

log = logging.getLogger(__name__)


def find(pool: Pool, wanted: str) -> Hardware:
    """Describes the hardware that `--device` selects: auto, cpu, mps, cuda or cuda:N."""
    try:
        if wanted in ("cpu", "mps"):
            found = pool.call(Probe(), wanted)
            return found if wanted == "cpu" else _in_common({wanted: found})
        return _find_gpus(pool, wanted) or pool.call(Probe())
    except AblateError as error:
        if wanted == "cpu":
            raise
        if wanted != "auto":
            problem = f"--device {wanted}: {error}. To train on the CPU, use --device cpu"
            raise AblateError(problem) from None
        log.warning(f"using the CPU, since {error}")
        return pool.call(Probe())


def _find_gpus(pool: Pool, wanted: str) -> Hardware | None:
    """Tests the GPUs and describes the working ones. Returns None if the machine has no GPU and the
    user did not ask for one.
    """
    assigns = pool.executor.assigns_gpus
    count, why_not = pool.call(CountGpus(), ALL_GPUS if assigns else "cpu")
    if not count:
        if why_not or wanted != "auto":
            raise AblateError(why_not or "PyTorch sees no CUDA GPU")
        return None
    pool.dismiss(ALL_GPUS)
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if assigns and all(entry.strip().startswith("MIG-") for entry in listed):
        count = len(listed)  # One process sees one MIG slice, but each worker can have its own.
    visible = [f"cuda:{index}" for index in range(count)]
    if not (gpus := [gpu for gpu in visible if wanted in ("auto", "cuda", gpu)]):
        raise AblateError(f"the visible GPUs are {', '.join(visible)}")
    working, faults = {}, dict[str, list[str]]()
    for some in [gpus] if assigns else [[gpu] for gpu in gpus]:  # One worker needs one GPU.
        for gpu, found in zip(some, pool.call_on_each(Probe(), some), strict=True):
            if isinstance(found, Failure):
                faults.setdefault(found.message, []).append(gpu)
                pool.dismiss(gpu)
            else:
                working[gpu] = found
        if working:
            break
    if not working:
        raise AblateError("; ".join(faults))
    for message, skipped in faults.items():
        log.warning(f"leaving out {', '.join(skipped)}: {message}")
    slices = sum("MIG" in gpu.name for gpu in working.values())
    if slices and wanted in ("auto", "cuda") and isinstance(pool.executor, Local):
        _mention_idle_slices(slices, assigns)
    return _in_common(working)


def _mention_idle_slices(used: int, assigns: bool) -> None:
    """Warns if the machine has more MIG slices than are used, unless the user chose among them."""
    if assigns and "MIG-" in os.environ.get("CUDA_VISIBLE_DEVICES", ""):
        return
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=20)
        if len(slices := re.findall(r"UUID: (MIG-[\w/-]+)", listed.stdout)) > used:
            fix = f"set CUDA_VISIBLE_DEVICES={','.join(slices)}"
            fix += "" if assigns else ", and leave out --workers 0"
            idle = f"{len(slices) - used} of this machine's {len(slices)} MIG slices stay idle"
            log.warning(f"{idle}. To train on all of them, {fix}")


def _in_common(gpus: dict[str, Hardware]) -> Hardware:
    """Returns the memory and features that all the GPUs share, since a run may be given any GPU."""
    each, order = gpus.values(), [None, "fp16", "bf16"]
    memory = min(gpu.memory for gpu in each)
    return replace(
        next(iter(each)),
        devices=list(gpus),
        name=" and ".join(dict.fromkeys(gpu.name for gpu in each)),
        memory=memory,
        half_precision=min((gpu.half_precision for gpu in each), key=order.index),
        can_compile=all(gpu.can_compile for gpu in each),
        kinds={g.name: [d for d, other in gpus.items() if other.name == g.name] for g in each},
        taken_memory=memory - min(gpu.memory - gpu.taken_memory for gpu in each),
    )
