"""Compiled models, and the contexts that they run in."""

import functools
import json
import operator
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, Unpack

import numpy as np
import numpy.typing as npt

from braze import _core, _dlpack, _generation, _numpy, _torch
from braze._core import Error
from braze._encoder import Encoder, text_list
from braze._generation import Ids, Options, Session, Stream, Tokens
from braze._tensors import Description

PathLike: TypeAlias = str | os.PathLike[str]
Tensors: TypeAlias = Mapping[str, Any]


def load(
    path: PathLike,
    *,
    device: int = 0,
    max_context: int | None = None,
    max_sequences: int | None = None,
    kv_cache_tokens: int | None = None,
    draft: "PathLike | Model | None" = None,
    draft_tokens: int | None = None,
) -> "Model":
    """Opens and checks an artifact. Its weights are read when it first runs: to the GPU `device`, for NumPy arrays.

    The others are for a language model: docs/generation.md has their defaults. `draft` is "lookup", a smaller model,
    or its artifact's path.
    """
    artifact = _core.Artifact.open(os.fsdecode(path))
    return for_running(artifact, device, max_context, max_sequences, kv_cache_tokens, draft, draft_tokens)


def for_running(
    artifact: _core.Artifact,
    device: int = 0,
    max_context: int | None = None,
    max_sequences: int | None = None,
    kv_cache_tokens: int | None = None,
    draft: "PathLike | Model | None" = None,
    draft_tokens: int | None = None,
) -> "Model":
    artifact = artifact.with_capacity(
        _generation.capacity("max_context", max_context),
        _generation.capacity("max_sequences", max_sequences),
        _generation.capacity("kv_cache_tokens", kv_cache_tokens),
    )
    looks_up = draft == "lookup"
    if not isinstance(draft, str | os.PathLike | Model | None):
        raise Error(f"draft is a {type(draft).__name__}. Give 'lookup', a model, or an artifact's path.")
    smaller = None if looks_up or draft is None else draft if isinstance(draft, Model) else load(draft, device=device)
    tokens = _generation.capacity("draft_tokens", draft_tokens)
    artifact.check_draft(looks_up, smaller._artifact if smaller else None, tokens)
    return Model(artifact, device=device, draft=(looks_up, smaller, tokens))


def gpu_target(device: int = 0) -> str | None:
    """The target for this machine's GPU, such as "sm_90", or None if it has none that Braze can use."""
    return _core.gpu_target(device)


class Model:
    """A compiled model, from `compile` or `load`. Safe to use from many threads."""

    def __init__(
        self,
        artifact: _core.Artifact,
        *,
        device: int = 0,
        compile_report: dict[str, Any] | None = None,
        draft: "tuple[bool, Model | None, int]" = (False, None, 0),
    ) -> None:
        self.target = artifact.target
        self.compile_report = compile_report  # what `braze compile --json` prints; None for a loaded model
        self._artifact = artifact
        self._device = device
        self._draft = draft  # by lookup, by a model, and how many tokens
        self._input_types: dict[str, str] | None = None
        self._loaded: dict[int, _core.Model] = {}
        self._loading: dict[int, threading.RLock] = {}
        self._torch_runners: dict[int, _core.TorchRunner] = {}
        self._latest_runner: _core.TorchRunner | None = None

    def run(self, inputs: Tensors) -> dict[str, Any]:
        """The outputs by name, in the model's order.

        Arrays on the host give NumPy arrays. PyTorch's CUDA tensors give PyTorch's, on its current stream and without
        waiting: a bad index then fails `synchronize`, or a later run. Other CUDA tensors give `CudaArray`s.
        """
        # Finding where the tensors are would otherwise take longer than launching a small model.
        if (runner := self._latest_runner) is not None and runner.takes(inputs):
            return runner.run(inputs)  # type: ignore[arg-type]  # it only takes a dict
        gpu = self._gpu_holding(inputs)
        if gpu is None:
            return self._run_on_host(inputs)
        if all(map(_torch.is_tensor, inputs.values())):
            return self._run_on_torch(inputs, gpu)
        return self._run_on_dlpack(inputs, gpu)

    def synchronize(self) -> None:
        """Waits for runs on PyTorch's CUDA tensors, and raises if one met an index out of range."""
        for model in list(self._loaded.values()):
            model.synchronize()

    def logits(self, ids: Ids) -> npt.NDArray[np.float32]:
        """A language model's logits, [len(ids), vocabulary]. Row i is for the token after ids[i]."""
        prompt = _generation.id_list(ids)
        return _core.logits(self._on(self._device), prompt)

    def generate(
        self,
        ids: Ids | Iterable[Ids],
        max_new_tokens: int = 32,
        *,
        stop_ids: Ids | None = None,
        cache_salt: str | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """The new ids as `Tokens`, with the stop id that ended them. A list of prompts gives a list of those.

        Greedy unless `temperature`, `top_k`, `top_p`, `min_p` or `seed` is given. `stop_ids` replaces the model's.
        Calls from many threads share steps, and those with the same `cache_salt` share cached prefixes.
        """
        prompts, is_batch = _generation.prompts_of(ids)
        settings = _generation.settings(max_new_tokens, stop_ids, **options)
        settings["cache_salt"] = _generation.salt(cache_salt)
        results = [Tokens()._add(result) for result in _core.generate(self._on(self._device), prompts, settings)]
        return results if is_batch else results[0]

    def stream(
        self,
        ids: Ids,
        max_new_tokens: int = 32,
        *,
        stop_ids: Ids | None = None,
        cache_salt: str | None = None,
        **options: Unpack[Options],
    ) -> Stream:
        """As `generate` for one prompt, but one id at a time."""
        prompt = _generation.id_list(ids)
        if not prompt:
            raise Error("the prompt is empty. Give at least one id, such as the tokenizer's start of text.")
        settings = _generation.settings(max_new_tokens, stop_ids, **options)
        return Stream(_core.Session.open(self._on(self._device), _generation.salt(cache_salt)), settings, prompt)

    def session(self, *, cache_salt: str | None = None) -> Session:
        """An empty sequence whose KV cache lasts between calls."""
        return Session(_core.Session.open(self._on(self._device), _generation.salt(cache_salt)))

    def embed(
        self, texts: str | Iterable[str], *, prompt: str | None = None, prompt_name: str | None = None
    ) -> npt.NDArray[np.float32]:
        """An embedder's vectors, [texts, width], pooled and normalized as its files say. One string gives [width].

        A text is cut to the model's longest input. `prompt_name` picks one of the model's prompts, such as "query".
        """
        encoder = self._encoder
        encoder.check_embeds()
        items = [texts] if isinstance(texts, str) else text_list(texts, "texts")
        start = encoder.rows.prompt(prompt, prompt_name)
        rows = encoder.checked(items, lambda some: encoder.rows.of_texts(some, start, encoder.max_tokens))
        vectors = encoder.encode(self._run_on_host, rows)
        return vectors[0] if isinstance(texts, str) else vectors

    def rerank(
        self, query: str, texts: Iterable[str], *, prompt: str | None = None, prompt_name: str | None = None
    ) -> npt.NDArray[np.float32]:
        """A cross-encoder's logit for the query with each text, [texts]. The longer of a pair is cut first."""
        encoder = self._encoder
        encoder.check_reranks()
        if not isinstance(query, str):
            raise Error(f"query is a {type(query).__name__}. Give a string.")
        start = encoder.rows.prompt(prompt, prompt_name)
        items = text_list(texts, "texts")
        rows = encoder.checked(items, lambda some: encoder.rows.of_pairs(query, some, start, encoder.max_tokens))
        return encoder.encode(self._run_on_host, rows)[:, 0]

    @property
    def is_encoder(self) -> bool:
        """Whether it is an embedder or a classifier that came from a checkpoint."""
        return self._artifact.text_encoder() is not None

    @property
    def is_language_model(self) -> bool:
        """Whether it generates. The properties below raise for one that doesn't, but an encoder has `files` too."""
        return self._artifact.is_language_model

    @property
    def architecture(self) -> str:
        return str(self._artifact.language_model()["architecture"])

    @property
    def vocabulary(self) -> int:
        """How many ids there are."""
        return int(self._artifact.language_model()["vocabulary"])

    @property
    def max_context(self) -> int:
        """The most tokens in a sequence: its prompt's and the new ones."""
        return int(self._artifact.language_model()["max_context"])

    @property
    def max_sequences(self) -> int:
        """The most in one step. Others wait their turn."""
        return int(self._artifact.language_model()["max_sequences"])

    @property
    def stop_ids(self) -> list[int]:
        return list(self._artifact.language_model()["stop_ids"])

    @property
    def files(self) -> dict[str, bytes]:
        """The tokenizer's files and generation_config.json, by name."""
        return self._artifact.files()

    @property
    def generation_counters(self) -> dict[str, int]:
        """What the model's engine has done so far, and what it holds now."""
        return _core.generation_counters(self._on(self._device))

    def output_shapes(self, input_shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
        """The shape of each output, for inputs of these shapes."""
        shapes: dict[str, Sequence[int]] = {
            name: [operator.index(extent) for extent in shape] for name, shape in input_shapes.items()
        }
        return {name: tuple(shape) for name, (_, shape) in self._artifact.output_types(shapes).items()}

    def context(self, device: int | None = None) -> "Context":
        """A context with an arena of its own, for running on the caller's tensors and stream."""
        device = self._device if device is None else device
        return Context(self._on(device).context(), None if self.target == "cpu" else device)

    def inspect(self) -> dict[str, Any]:
        """What `braze inspect --json` prints."""
        report: dict[str, Any] = json.loads(self._artifact.inspect())
        return report

    def profile(
        self, inputs: Tensors, *, method: str = "auto", trace: PathLike | None = None, html: PathLike | None = None
    ) -> dict[str, Any]:
        """What `braze profile --json` prints, for inputs that `run` takes. `trace` and `html` are files to write.

        It waits for all work that the process has queued on the GPU, and then takes about a second.
        """
        gpu = self._gpu_holding(inputs)
        keep: list[object] = []
        stream = None
        if gpu is None:
            tensors = {name: _numpy.dense(name, value, self._type_of_input) for name, value in inputs.items()}
            described = {name: _numpy.describe(name, array) for name, array in tensors.items()}
        elif all(map(_torch.is_tensor, inputs.values())):
            stream = _torch.current_stream(gpu)
            tensors = {name: _torch.dense(tensor) for name, tensor in inputs.items()}
            described = {name: _torch.describe(name, tensor) for name, tensor in tensors.items()}
        else:
            stream = _dlpack.LEGACY_STREAM
            described = {name: _dlpack.describe(name, value, stream, keep) for name, value in inputs.items()}
        device = self._device if gpu is None else gpu
        files = (os.fsdecode(trace or ""), os.fsdecode(html or ""))
        report: dict[str, Any] = json.loads(self._on(device).profile(described, stream, device, method, *files))
        return report

    def save(self, path: PathLike) -> None:
        """Writes the artifact. A file already at `path` must be an artifact too, and stays as it was if this fails."""
        self._artifact.save(os.fsdecode(path))

    def __repr__(self) -> str:
        return f"<braze.Model for {self.target}>"

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._artifact)

    def _type_of_input(self, name: str) -> str | None:
        if self._input_types is None:
            self._input_types = {port["name"]: port["dtype"] for port in self.inspect()["inputs"]}
        return self._input_types.get(name)

    def _on(self, device: int) -> _core.Model:
        if device not in self._loaded:
            # A forked child needs a lock of its own, and a signal handler may come here while its thread holds one.
            with self._loading.setdefault(os.getpid(), threading.RLock()):
                if device not in self._loaded:
                    looks_up, draft, tokens = self._draft
                    self._loaded.setdefault(
                        device, self._artifact.load(device, looks_up, draft._on(device) if draft else None, tokens)
                    )
        return self._loaded[device]

    def _gpu_holding(self, inputs: Tensors) -> int | None:
        if not isinstance(inputs, Mapping):
            raise Error(f"the inputs are a {type(inputs).__name__}. Pass a dict from each input's name to its tensor.")
        gpu = _gpu_of(*next(iter(inputs.items()))) if inputs and self.target != "cpu" else None
        _check_places(inputs, gpu)
        return gpu

    def _run_on_host(self, inputs: Tensors, entry: str | None = None) -> dict[str, Any]:
        arrays = {name: _numpy.dense(name, value, self._type_of_input) for name, value in inputs.items()}
        described = {name: _numpy.describe(name, array) for name, array in arrays.items()}
        outputs = self._on(self._device).run(described, entry)
        return {name: _numpy.from_bytes(*output) for name, output in outputs.items()}

    def _run_on_torch(self, inputs: Tensors, gpu: int) -> dict[str, Any]:
        if gpu not in self._torch_runners:
            self._torch_runners[gpu] = _core.TorchRunner(self._on(gpu), _torch.Placement(gpu))
        runner = self._latest_runner = self._torch_runners[gpu]
        return runner.run(dict(inputs))

    def _run_on_dlpack(self, inputs: Tensors, gpu: int) -> dict[str, Any]:
        model, stream = self._on(gpu), _dlpack.LEGACY_STREAM
        keep: list[object] = []
        described = {name: _dlpack.describe(name, value, stream, keep) for name, value in inputs.items()}
        types = self._artifact.output_types({name: shape for name, (_, _, shape) in described.items()})
        outputs = {name: _dlpack.CudaArray(model, gpu, dtype, shape) for name, (dtype, shape) in types.items()}
        model.enqueue(described, {name: _dlpack.describe(name, outputs[name], stream, keep) for name in types}, stream)
        # There is no telling when the inputs' owner will reuse their memory, or on which stream the outputs are read.
        model.synchronize()
        return outputs


class Context:
    """One line of execution of a model, from `Model.context`. Its runs happen in order, even on different streams."""

    def __init__(self, context: _core.Context, gpu: int | None) -> None:
        self._context = context
        self._gpu = gpu

    def enqueue(self, inputs: Tensors, outputs: Tensors, stream: int = 0) -> None:
        """Starts a run that writes into `outputs`. `stream` is a cudaStream_t, and may be capturing.

        The tensors must be contiguous, of the model's types, on its device, and alive until the run ends.
        """
        keep: list[object] = []
        self._context.enqueue(
            self._describe(inputs, stream, keep, are_outputs=False),
            self._describe(outputs, stream, keep, are_outputs=True),
            stream,
        )

    def synchronize(self) -> None:
        """Waits for the runs enqueued, and raises if a run that has ended met an index out of range."""
        self._context.synchronize()

    def poison_arena(self) -> None:
        """For tests: fills the intermediate tensors with NaNs, so that reading one before it is written shows."""
        self._context.poison_arena()

    @property
    def counters(self) -> dict[str, int]:
        """direct_launches, graph_replays, graphs_recorded, launches_rebound and shapes_prepared, so far."""
        return self._context.counters()

    def _describe(self, tensors: Tensors, stream: int, keep: list[object], are_outputs: bool) -> dict[str, Description]:
        _check_places(tensors, self._gpu)
        if self._gpu is None:
            return {name: _numpy.describe(name, value, is_output=are_outputs) for name, value in tensors.items()}
        return {
            name: _torch.describe(name, value)
            if _torch.is_tensor(value)
            else _dlpack.describe(name, value, stream, keep)
            for name, value in tensors.items()
        }


def _gpu_of(name: str, value: Any) -> int | None:
    if not _torch.is_tensor(value):
        return _dlpack.gpu_of(value)
    if not value.is_cuda and not value.is_cpu:
        raise Error(f"tensor {name!r} is on the device {value.device}. Move it to the CPU or to an NVIDIA GPU.")
    return int(value.get_device()) if value.is_cuda else None


def _check_places(tensors: Tensors, gpu: int | None) -> None:
    for name, value in tensors.items():
        if (found := _gpu_of(name, value)) != gpu:
            here, there = ("the host" if place is None else f"GPU {place}" for place in (found, gpu))
            raise Error(f"tensor {name!r} is on {here}, but this run's tensors must be on {there}. Move it there.")
