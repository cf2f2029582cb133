"""Choosing GPUs, with pretend ones, and what each worker may see."""

import subprocess
import threading
from dataclasses import replace

import pytest
import torch

from ablate.errors import AblateError
from ablate.training import probe
from ablate.training.device import _tf32
from ablate.training.messages import Hardware
from ablate.workers import hardware, process
from ablate.workers.local import Inline, Local
from ablate.workers.pool import Pool
from ablate.workers.protocol import ALL_GPUS, Assignment, Failure, Needs, WorkerTask
from ablate.workers.tasks import CountGpus, Probe

H100 = Hardware("cuda", ["cuda:0"], "H100", 80, "bf16", True, "")
T4 = replace(H100, name="T4", memory=16, half_precision="fp16", taken_memory=4)
CPU = Hardware("cpu", ["cpu"], "CPU", 8, None, False, "")
BUSY = Failure("it is busy")


@pytest.fixture
def machine(monkeypatch):
    """A pool on these GPUs, and the devices of the workers that are alive."""

    def make(wanted, *gpus, why_not="", count=None):
        alive = []

        class Pretend(Inline):
            def __init__(self, device):
                self.device = device
                alive.append(device)

            def serves(self, device):
                return device in (self.device, "cpu")

            def perform(self, request):
                if isinstance(request.task, CountGpus):
                    yield count or len(gpus), why_not
                elif request.device == "cpu":
                    yield CPU
                else:
                    yield gpus[int(self.device[5])]

            def close(self):
                alive.remove(self.device)

        monkeypatch.setattr("ablate.workers.local.Processes", Pretend)
        return Pool("local", wanted, 2, 1), alive

    return make


def test_gpus_are_tried_by_their_own_workers_and_a_busy_one_is_left_out(machine, caplog):
    pool, alive = machine("auto", H100, BUSY, T4)
    found = hardware.find(pool, "auto")
    kinds = {"H100": ["cuda:0"], "T4": ["cuda:2"]}
    assert found == replace(T4, devices=["cuda:0", "cuda:2"], name="H100 and T4", kinds=kinds)
    assert sorted(alive) == ["cpu", "cuda:0", "cuda:2"]
    assert "leaving out cuda:1: it is busy" in caplog.text
    pool.call_all([Probe()], found.devices)
    assert sorted(alive) == ["cpu", "cuda:0"], "a GPU with no work is let go"
    pool.call_all([Probe()], ["cuda:0+cuda:2"])
    assert sorted(alive) == ["cpu", "cuda:0+cuda:2"]


def test_only_the_gpu_that_is_named_is_opened(machine):
    pool, alive = machine("cuda:1", H100, T4)
    assert hardware.find(pool, "cuda:1").devices == ["cuda:1"] and alive == ["cpu", "cuda:1"]
    with pytest.raises(AblateError, match="the visible GPUs are cuda:0, cuda:1"):
        hardware.find(machine("cuda:2", H100, T4)[0], "cuda:2")


@pytest.mark.parametrize(("gpus", "why_not"), [([BUSY, BUSY], ""), ([], "it is busy")])
def test_a_gpu_that_cannot_be_used_gets_one_message(machine, caplog, gpus, why_not):
    assert hardware.find(machine("auto", *gpus, why_not=why_not)[0], "auto") == CPU
    assert caplog.messages == ["using the CPU, since it is busy"]
    message = r"^--device cuda: it is busy\. To train on the CPU, use --device cpu"
    with pytest.raises(AblateError, match=message):
        hardware.find(machine("cuda", *gpus, why_not=why_not)[0], "cuda")


def test_mig_slices_are_used_if_listed_and_otherwise_said_to_be_idle(machine, monkeypatch, caplog):
    def find():  # A process counts one slice, however many there are.
        pool, _ = machine("auto", *[replace(H100, name="H100 MIG 1g.10gb")] * 3, count=1)
        return hardware.find(pool, "auto").devices

    lines = [f"  MIG 1g.10gb     Device  {n}: (UUID: MIG-0a-{n})" for n in range(3)]
    answer = subprocess.CompletedProcess([], 0, "\n".join(["GPU 0: H100 (UUID: GPU-1)", *lines]))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert find() == ["cuda:0"] and "2 of this machine's 3 MIG slices stay idle" in caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", caplog.messages[0].partition("DEVICES=")[2])
    assert find() == ["cuda:0", "cuda:1", "cuda:2"] and len(caplog.messages) == 1
    assert process.environment("cuda:2")["CUDA_VISIBLE_DEVICES"] == "MIG-0a-2"


def test_no_gpu_is_no_news(machine, caplog):
    assert hardware.find(machine("auto")[0], "auto") == CPU and not caplog.messages


@pytest.mark.parametrize(
    ("listed", "build"),
    [
        ("Tesla P100-PCIE-16GB, 6.0, 580.65", "cu126"),
        ("Tesla T4, 7.5, 550.54.15", "cu126"),
        ("NVIDIA H100, 9.0, 580.65", "cu130"),
        ("NVIDIA B200, 10.0, 570.1", "cu130"),
    ],
)
def test_a_gpu_that_torch_cannot_see_gets_the_command_for_its_build(monkeypatch, listed, build):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    answer = subprocess.CompletedProcess([], 0, f"{listed}\n" * 2)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)
    count, message = probe.count_gpus()
    assert not count and listed.partition(",")[0] in message and message.endswith(f"/whl/{build}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert probe.count_gpus() == (0, ""), "the user hid it"


@pytest.mark.parametrize(
    ("users", "device", "seen"),
    [
        (None, "cuda:1", "1"),
        ("5,3", "cuda:1", "3"),
        ("GPU-8932f937, MIG-0a1b", "cuda:1", "MIG-0a1b"),
        ("5,3", ALL_GPUS, "5,3"),
        ("5,3", "cpu", "-1"),
        (None, "mps", "-1"),
    ],
)
def test_a_worker_sees_its_own_gpu_of_the_users_list(monkeypatch, users, device, seen):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", users or "")
    if not users:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert process.environment(device)["CUDA_VISIBLE_DEVICES"] == seen


def test_runs_are_dealt_over_the_gpus():
    gpus = replace(H100, devices=["cuda:0", "cuda:1"])
    assert Local(None).devices(gpus, Needs(1, 0)) == ["cuda:0", "cuda:1"]
    assert (devices := Local(3).devices(gpus, Needs(1, 0))) == ["cuda:0", "cuda:1", "cuda:0"]
    assert Local(3).sharing(devices) == 2
    five = replace(H100, devices=[f"cuda:{n}" for n in range(5)])
    assert Local(None).devices(five, Needs(1, 0, 2)) == ["cuda:0+cuda:1", "cuda:2+cuda:3"]
    with pytest.raises(AblateError, match="is 4, and only cuda:0, cuda:1 can be used"):
        Local(None).devices(gpus, Needs(1, 0, 4))


def test_work_on_a_gpu_keeps_to_one_thread():
    class Where(WorkerTask):
        def result(self):
            return threading.current_thread()

    def perform():
        seen.update(Inline().perform(Assignment(Where(), None, "cuda:0", 1)))

    seen = set()
    for thread in [threading.Thread(target=perform) for _ in range(3)]:
        thread.start()
        thread.join()
    assert [type(thread) for thread in seen] == [threading.Thread]


def test_the_calling_process_works_on_one_core_and_keeps_its_own_setting(request):
    class Threads(WorkerTask):
        def result(self):
            return torch.get_num_threads()

    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(3)
    assert list(Inline().perform(Assignment(Threads(), None, "cpu", 1))) == [1]
    assert torch.get_num_threads() == 3


@pytest.mark.parametrize("callers", ["highest", "high", "medium"])
@pytest.mark.parametrize("allowed", [True, False])
def test_tf32_is_left_as_the_caller_had_it(callers, allowed):
    with _tf32(False):  # Which cleans up after this test.
        torch.set_float32_matmul_precision(callers)
        with _tf32(allowed):
            assert torch.backends.cuda.matmul.fp32_precision == ("tf32" if allowed else "ieee")
        assert torch.get_float32_matmul_precision() == callers
    assert torch.get_float32_matmul_precision() == "highest"
