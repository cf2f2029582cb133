"""Runs the training loop, on any device and for a budget in steps, tokens, FLOPs or seconds."""

import math
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from ablate.errors import AblateError, describe
from ablate.model.gpt import GPT
from ablate.model.initialise import stream_seed
from ablate.registry import build
from ablate.spec.starting import INIT_FROM, TEACHER
from ablate.training import checkpoint
from ablate.training.attention_kernels import attention_kernels
from ablate.training.budget import lr_multiplier, tokens_per_step
from ablate.training.clock import Pausable, awake_seconds
from ablate.training.curve import Curve
from ablate.training.data_sources import data_source
from ablate.training.device import autocast, configured, generator_of
from ablate.training.evaluation import Evaluator
from ablate.training.messages import ALONE, Job, Outcome, Progress, Rank, Snapshot
from ablate.training.outcome import outcome
from ablate.training.pretrained import started, whole_model
from ablate.training.process_group import ProcessGroup
from ablate.training.step import Metrics, Stepper

EVALUATIONS = 5
_STRETCH_SECONDS = 0.25  # Time between readings of the losses, which wait for the device.
_STRETCH_STEPS = 50
_TRACKED_STEPS = 1000  # A run sends about this many points to a tracker, at most.
_CPU = torch.device("cpu")


def train(
    job: Job,
    tokens: Tensor | None,
    device: torch.device,
    saved: bytes | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    rank: Rank = ALONE,
) -> Iterator[Progress | Snapshot | Outcome]:
    """Trains one model and yields progress messages. The last message is the run's results, or a
    snapshot of the training state if the run was asked to stop.
    """
    precision, threads = job.config.train.precision, job.config.train.threads
    with configured(device, precision, threads), awake_seconds(threads) as clock:
        trainer = Trainer(job, tokens, clock, device, rank)
        if saved:
            trainer.restore(saved)
        if rank.index:
            return trainer.follow()
        last_saved, began = perf_counter(), trainer.spent
        while trainer.spent < 1 and not trainer.curve.diverged:
            stopping = should_stop()
            if stopping or perf_counter() - last_saved > job.config.checkpoint.every_seconds:
                yield Snapshot(trainer.snapshot())
                if stopping:
                    return trainer.dismiss()
                last_saved = perf_counter()
            before = len(trainer.curve)
            trainer.advance()
            yield trainer.progress(began, before)
        trainer.dismiss()
        yield trainer.finish()


class Trainer:
    def __init__(
        self,
        job: Job,
        tokens: Tensor | None,
        clock: Callable[[], float] = perf_counter,
        device: torch.device = _CPU,
        rank: Rank = ALONE,
    ) -> None:
        config, dataset = job.config, job.dataset
        self.job, self.device = job, device
        self.clock = Pausable(clock, torch.get_device_module(device).synchronize)
        start = job.weights.get(INIT_FROM)
        self.model = started(config.model, dataset.tokenizer.size, job.seed, start).to(self.device)
        self.process_group = ProcessGroup(rank, device, job.seed) if rank.count > 1 else None
        self.model.separator, teacher = dataset.tokenizer.separator, None
        if TEACHER in job.weights:
            teacher = whole_model(job.weights[TEACHER], dataset.tokenizer.size)
        self.stepper = Stepper(self.model, config.train, self.process_group, job.seed, teacher)
        self.evaluated = self.model
        if self.stepper.evaluates_a_copy:
            self.evaluated = GPT(config.model, dataset.tokenizer.size, job.model_seed).to(device)
            self.evaluated.separator = self.model.separator
        self.schedule = build("schedule", config.train.schedule)
        on_cpu = self.device.type == "cpu"
        if on_cpu or not job.steps:  # Stopping the clock waits for a GPU.
            self.stepper.untimed = self.clock.paused
        micro_batches = config.train.accumulate * rank.count
        at_once = tokens_per_step(config) // micro_batches
        at_once = min(max(1024, 2 * at_once), 4096) if on_cpu else at_once
        evaluator = Evaluator(self.evaluated, config.train.precision, at_once)
        self.data_source = data_source(job, tokens, evaluator)
        self.curve = Curve(3 * math.log(max(2, dataset.tokenizer.size)), bool(self.stepper.scaler))
        self.step, self.seconds, self.warnings = 0, 0.0, list[str]()
        self.best: dict[str, Any] | None = None
        self.compiled = bool(job.compile) and not self.stepper.dynamic
        self.kernels: str | None = None
        if self.compiled or not on_cpu or not job.steps:
            self._warm_up()
        generator_of(self.device).manual_seed(stream_seed(job.seed, "dropout"))

    def _warm_up(self) -> None:
        """Runs one untimed forward and backward pass, so that compiling and loading kernels do not
        count as training time. The model's weights and buffers are left unchanged.
        """
        buffers = [(buffer, buffer.clone()) for buffer in self.stepper.whole.buffers()]
        if self.device.type == "cuda":
            with autocast(self.device, self.job.config.train.precision):
                self.kernels = attention_kernels(self.model, self.data_source.batch(0)[0][:1])
        uncompiled = self.stepper.objective
        if self.compiled:
            self.stepper.compile(self.job.compile == "cuda-graphs")
        try:
            self._first_pass()
        except torch._dynamo.exc.TorchDynamoException as error:
            if self.job.config.train.compile != "auto":
                raise
            self.warnings.append(f"running uncompiled: {describe(error):.200}")
            self.stepper.objective, self.compiled = uncompiled, False
        for buffer, value in buffers:
            buffer.copy_(value)

    def _first_pass(self) -> None:
        try:
            self.stepper.backward(*self.data_source.batch(0))["train_loss"].item()
        except torch._dynamo.exc.FailOnRecompileLimitHit:
            # A plugin that makes a new function for each model is compiled again for each seed.
            torch.compiler.reset()
            self.stepper.backward(*self.data_source.batch(0))["train_loss"].item()

    @property
    def spent(self) -> float:
        steps = self.job.steps
        return self.step / steps if steps else self.seconds / (self.job.config.budget.seconds or 1)

    def _evaluations_due(self) -> int:
        every = self.job.config.eval.every
        return self.step // every if every else int(self.spent * EVALUATIONS + 1e-9)

    def advance(self) -> None:
        """Takes up to 50 training steps, records their losses, and evaluates if an evaluation is
        due.
        """
        train, steps = self.job.config.train, self.job.steps
        pending: list[Metrics] = []
        lrs, times = [], []
        due, before, start = self._evaluations_due(), self.seconds, self.clock()
        while self.spent < 1 and self._evaluations_due() == due:
            span = 1 / steps if steps else self.spent / self.step if self.step else 1e-4
            multiplier = lr_multiplier(train, self.schedule, self.spent, span)
            if self.process_group:
                self.process_group.broadcast_step(self.step, multiplier, self.spent, span)
            x_BT, y_BT = self.data_source.batch(self.step)
            metrics = self.stepper.step(x_BT, y_BT, multiplier, self.spent, span)
            pending.append(metrics | {"has_answers": (y_BT >= 0).any().float()})
            self.step, self.seconds = self.step + 1, before + self.clock() - start
            lrs.append(train.lr * multiplier)
            times.append(self.seconds)
            if len(pending) == _STRETCH_STEPS or self.seconds - before > _STRETCH_SECONDS:
                break
        values = torch.stack([value for metrics in pending for value in metrics.values()]).tolist()
        self.seconds = times[-1] = before + self.clock() - start
        read = iter(values)
        for metrics, lr, seconds in zip(pending, lrs, times, strict=True):
            step = {name: next(read) for name in metrics} | {"lr": lr, "seconds": seconds}
            has_answers = bool(step.pop("has_answers"))
            self.curve.add(step, has_answers)
        if not self.curve.diverged and (self.spent >= 1 or self._evaluations_due() > due):
            self._update_evaluated()
            loss = self.data_source.held_out_loss(self.job.config.eval.curve_tokens)
            self.curve.add_evaluation(loss)
            if self.best is None or loss < self.best["loss"] or math.isnan(self.best["loss"]):
                state = self.evaluated.state_dict()
                weights = {name: value.to(_CPU, copy=True) for name, value in state.items()}
                self.best = {"loss": loss, "step": self.step, "weights": weights}

    def _update_evaluated(self) -> None:
        if self.evaluated is not self.model:
            self.stepper.averaging.write_to(self.evaluated)

    def follow(self) -> None:
        while self.process_group and (order := self.process_group.broadcast_step()):
            self.stepper.step(*self.data_source.batch(order[0]), *order[1:])

    def dismiss(self) -> None:
        if self.process_group:
            self.process_group.broadcast_step()

    def progress(self, began: float, after: int) -> Progress:
        scores = list(map(self.job.dataset.nats_per_character, self.curve.evaluations))
        warnings, self.warnings = tuple(self.warnings), []
        stride = math.ceil((self.job.steps or self.step / self.spent) / _TRACKED_STEPS)
        spent, points = min(1.0, self.spent), self.curve.points(after, stride)
        return Progress(spent, self.curve.recent_loss, scores, began, warnings, points)

    def snapshot(self) -> bytes:
        return checkpoint.pack_state(
            {
                "stepper": self.stepper.state_dict(),
                "random": {self.device.type: generator_of(self.device).get_state()},
                "curve": self.curve.state_dict(),
                "best": self.best,
            }
        )

    def restore(self, saved: bytes) -> None:
        try:
            state = checkpoint.unpack_state(saved)
        except AblateError as error:
            self.warnings.append(f"{error}, so the run starts again")
            return
        self.stepper.load_state_dict(state["stepper"])
        if self.device.type in state["random"]:
            generator_of(self.device).set_state(state["random"][self.device.type])
        self.curve.load_state_dict(state["curve"])
        self.step, self.seconds, self.best = len(self.curve), self.curve.seconds, state["best"]

    def finish(self) -> Outcome:
        self._update_evaluated()
        ended = self.job, self.evaluated, self.data_source, self.curve, self.best
        return outcome(*ended, self.compiled, self.kernels)
