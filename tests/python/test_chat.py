"""braze-chat, on tiny models and tokenizers that are made here. transformers is the oracle."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import huggingface_hub
import pytest
import tokenizers
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

import braze
from braze import _chat_hub, _chat_template, chat
from braze._chat_conversation import Conversation
from braze._chat_text import TextStream, Tokenizer
from checkpoints import edit_config, save_float

SPECIAL = ["<unk>", "<s>", "</s>"]
CONTEXT = 96
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}a:"
# Each thing that transformers sets up: whitespace control, loop controls, its tag, its filter and its functions.
DEMANDING_TEMPLATE = """{{ bos_token }}
{% set state = namespace(turns=0) %}
{% for message in messages %}
    {% if message.role == 'system' %}{{ {'says': message.content} | tojson }}{% continue %}{% endif %}
    {% set state.turns = state.turns + 1 %}
    {% generation %}{{ message['content'] | trim }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{{ state.turns }} {{ strftime_now('%%') }} {{ tools is none }} {{ pad_token is defined }}
{% if add_generation_prompt %}go{% endif %}
"""
MESSAGES = [
    {"role": "system", "content": "<b>Sé breve</b> & 'kind'"},
    {"role": "user", "content": " {{ 7 * 7 }} 世界\n"},
    {"role": "assistant", "content": "the cat 🙂"},
    {"role": "user", "content": "and then?"},
]


def byte_level():
    """As GPT-2, Llama 3 and Qwen have."""
    vocabulary = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = tokenizers.Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece():
    """As Llama 2 and Mistral have."""
    vocabulary = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁thecand", "▁t", "▁c"]
    ids = {token: i for i, token in enumerate(vocabulary)}
    tokenizer = tokenizers.Tokenizer(models.BPE(ids, [("▁", "t"), ("▁", "c")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def tokenizer_files(make=byte_level, **config):
    tokenizer = make()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    bos = {"__type": "AddedToken", "content": "<s>", "special": True}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": bos, "eos_token": "</s>", **config}
    return {"tokenizer.json": tokenizer.to_str().encode(), "tokenizer_config.json": json.dumps(config).encode()}


def write(folder, files):
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    return folder


def their_ids(folder, messages):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def user(text):
    return {"role": "user", "content": text}


# Templates and tokenizers


@pytest.mark.parametrize(
    "files",
    [
        tokenizer_files(chat_template=DEMANDING_TEMPLATE),
        tokenizer_files(sentence_piece, chat_template=DEMANDING_TEMPLATE),
        tokenizer_files(chat_template=[{"name": "rag", "template": "no"}, {"name": "default", "template": TEMPLATE}]),
        tokenizer_files(chat_template="outdated") | {"chat_template.jinja": TEMPLATE.encode()},
        tokenizer_files(chat_template=TEMPLATE) | {"special_tokens_map.json": b'{"eos_token": {"content": "<unk>"}}'},
    ],
    ids=["bytes", "sentencepiece", "list", "jinja-file", "special-tokens-map"],
)
def test_ids_are_those_of_apply_chat_template(files, tmp_path):
    assert Tokenizer(files).encode_chat(MESSAGES) == their_ids(write(tmp_path, files), MESSAGES)


def test_a_tokenizer_that_went_through_a_windows_editor():
    clean = tokenizer_files() | {"chat_template.jinja": DEMANDING_TEMPLATE.encode()}
    texts = {name: json.dumps(json.loads(text), indent=2) for name, text in tokenizer_files().items()}
    texts["chat_template.jinja"] = DEMANDING_TEMPLATE
    edited = {name: text.replace("\n", "\r\n").encode("utf-8-sig") for name, text in texts.items()}
    assert Tokenizer(edited).encode_chat(MESSAGES) == Tokenizer(clean).encode_chat(MESSAGES)


def test_a_template_may_be_in_a_json_file_of_its_own():
    files = tokenizer_files() | {"chat_template.json": json.dumps({"chat_template": TEMPLATE}).encode()}
    want = Tokenizer(tokenizer_files(chat_template=TEMPLATE)).encode_chat(MESSAGES)
    assert Tokenizer(files).encode_chat(MESSAGES) == want


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ cycler.__init__.__globals__.os.mkdir(messages[0].content) }}", "the sandbox forbids"),
        ("{{ raise_exception.__globals__.subprocess.os.mkdir(messages[0].content) }}", "the sandbox forbids"),
        ("{{ ('{0.__class__.__mro__}' | attr('format'))(messages) }}", "the sandbox forbids"),
        ("{{ messages.append(1) }}", "the sandbox forbids"),
        ("{% include messages[0].content %}", "no loader"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "taken over 1 s"),
        ("{{ messages[0].content * 10**9 }}", "asked for over 1024 MiB"),
        ("{{ 'x' * 10**7 }}", "10,000,000 characters"),
        ("{{ raise_exception('roles must alternate') }}", "refuses this conversation: roles must alternate"),
        ("\n{% if %}", "an error in line 2"),
    ],
)
def test_a_hostile_or_broken_template_is_an_error(template, message, tmp_path, monkeypatch):
    monkeypatch.setattr(_chat_template, "MOST_SECONDS", 1 if "taken" in message else 5)
    with pytest.raises(braze.Error, match=f"chat template .*{message}"):
        Tokenizer(tokenizer_files(chat_template=template)).encode_chat([user(str(tmp_path / "escaped"))])
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tokenizer.model": b""}, "no tokenizer.json.*save_pretrained"),
        ({"tokenizer.json": b"{"}, "tokenizer.json can't be read"),
        (tokenizer_files() | {"tokenizer_config.json": b"{"}, "tokenizer_config.json isn't valid JSON"),
        (tokenizer_files(chat_template=[{"name": "rag", "template": ""}]), "'rag'.*none is named 'default'"),
        (tokenizer_files(chat_template=7), "isn't text"),
    ],
)
def test_a_bad_tokenizer_file_is_named(files, message):
    with pytest.raises(braze.Error, match=message):
        Tokenizer(files)


@pytest.mark.parametrize("make", [byte_level, sentence_piece])
def test_streamed_text_keeps_characters_whole_and_spaces_in_place(make):
    tokenizer = Tokenizer(tokenizer_files(make))
    text = "the cat  and 世界🙂 then é\n the end"
    ids = tokenizer.encode_chat([user(text)])
    for split in (0, 4):
        before = tokenizer.decode(ids[:split])
        stream = TextStream(tokenizer, after=ids[:split])
        pieces = [stream.add(token) for each in ids[split:] for token in (each, 0)]  # 0 is special, and has no text
        assert before + "".join(pieces) == text
        assert stream.rest() == ""
        assert {"世", "界", "🙂"} <= set(pieces)

    stream = TextStream(tokenizer)
    assert "".join(map(stream.add, tokenizer.encode_chat([user("a世")])[:-1])) == "a"
    assert set(stream.rest()) == {"\N{REPLACEMENT CHARACTER}"}


# The program


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    saved = save_float(tmp_path_factory.mktemp("checkpoint"), vocab_size=259, num_hidden_layers=1)
    write(saved.folder, tokenizer_files(chat_template=TEMPLATE))
    return saved


@pytest.fixture(scope="module")
def artifact(saved, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "model.braze"
    braze.compile(saved.folder, target="cpu", max_context=CONTEXT).save(path)
    return path


@pytest.fixture
def run(capsys, monkeypatch):
    """The status, the output and the notes."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        try:
            status = chat.main([*map(str, arguments)])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def their_answer(saved, ids, count):
    new = saved.greedy(ids, count)
    assert 2 not in new, "choose a prompt whose answer doesn't stop"
    return transformers.AutoTokenizer.from_pretrained(saved.folder).decode(new, skip_special_tokens=True)


def shown(text):
    return "".join(c if c.isprintable() or c in "\t\n" or ord(c) > 0x9F else f"\\x{ord(c):02x}" for c in text) + "\n"


def compiling(folder):
    return folder, "--target", "cpu", "--max-context", CONTEXT, "--prompt", "hi", "--max-new-tokens", 8


def test_the_program_answers_a_prompt_with_no_control_characters(saved, artifact, tmp_path):
    (tmp_path / "tokenizers.py").write_text("raise SystemExit('the working folder was imported from')")
    command = [Path(sys.executable).with_name("braze-chat"), artifact, "--system", "Be brief.", "--prompt", "$(hi)"]
    result = subprocess.run([*command, "--max-new-tokens", "40"], capture_output=True, cwd=tmp_path, check=True)
    ids = their_ids(saved.folder, [{"role": "system", "content": "Be brief."}, user("$(hi)")])
    answer = their_answer(saved, ids, 40)
    assert re.search("[\x00-\x08\x0b-\x1f]", answer)
    assert result.stdout.decode() == shown(answer)
    assert "cut at 40 tokens" in result.stderr.decode()
    assert re.search(rf"\[40 tokens, [\d.]+ tokens/s; prompt of {len(ids)},", result.stderr.decode())


def test_turns_share_the_cache_and_match_starting_afresh(saved, artifact, run):
    status, out, notes = run(artifact, "--max-new-tokens", 6, stdin="one\n\ntwo\n/clear\none\n")
    first_ids = their_ids(saved.folder, [user("one")])
    first = their_answer(saved, first_ids, 6)
    second_ids = their_ids(saved.folder, [user("one"), {"role": "assistant", "content": first}, user("two")])
    assert (status, out) == (0, shown(first) + shown(their_answer(saved, second_ids, 6)) + shown(first))
    reused = [int(count) for count in re.findall(r"\((\d+) cached\)", notes)]
    assert reused[0] >= len(first_ids)
    assert reused[1] == len(first_ids) - 1


def test_an_interrupt_ends_the_answer_and_the_conversation_goes_on(saved, artifact):
    def interrupt(piece):
        if piece:
            raise KeyboardInterrupt

    model = braze.load(artifact)
    conversation = Conversation(model, Tokenizer(model.files))
    cut = conversation.ask("one", interrupt, 30, {})
    assert cut.ending == "cancelled"
    assert 0 < cut.new_tokens < 30
    ids = their_ids(saved.folder, [user("one"), {"role": "assistant", "content": cut.text}, user("two")])
    assert conversation.ask("two", lambda _: None, 6, {}).text == their_answer(saved, ids, 6)


def test_a_full_context_cuts_the_answer_forgets_old_turns_or_is_an_error(saved, artifact, run):
    long = "x" * (CONTEXT - 10)
    status, out, notes = run(artifact, stdin=f"{long}\n{long}\n")
    ids = their_ids(saved.folder, [user(long)])
    assert (status, out) == (0, 2 * shown(their_answer(saved, ids, CONTEXT - len(ids))))
    assert notes.count("cut where the context ends") == 2
    assert notes.count("no longer sees the oldest 1 turn") == 1

    status, out, notes = run(artifact, "--prompt", "x" * CONTEXT)
    assert (status, out) == (1, "")
    assert re.fullmatch(f"braze-chat: the prompt has {CONTEXT + 6} tokens.* of {CONTEXT}. .*--max-context.\n", notes)


def test_sampling_follows_its_seed(artifact, run):
    flags = [artifact, "--prompt", "hi", "--max-new-tokens", 20, "--temperature", 1, "--top-k", 50, "--top-p", 0.95]
    first, again, other = (run(*flags, "--seed", seed)[:2] for seed in (1, 1, 2))
    assert first == again != other


def test_the_artifact_is_cached_until_the_checkpoint_or_an_option_changes(saved, run, tmp_path):
    folder = shutil.copytree(saved.folder, tmp_path / "model")
    cached = lambda: set(Path(os.environ["BRAZE_CACHE_DIR"], "chat").glob("*.braze"))  # noqa: E731
    others = cached()
    status, answer, notes = run(*compiling(folder))
    assert (status, "compiling" in notes) == (0, True)
    status, out, notes = run(*compiling(folder), "-o", tmp_path / "out.braze")
    assert (status, out, "compiling" in notes) == (0, answer, False)
    assert run(tmp_path / "out.braze", "--prompt", "hi", "--max-new-tokens", 8)[:2] == (0, answer)

    (first,) = cached() - others
    first.write_bytes(b"damaged")
    status, out, notes = run(*compiling(folder))
    assert (status, out, "cached artifact is unusable" in notes) == (0, answer, True)

    # The tokenizer's own end of turn stops an answer, even where config.json doesn't list it.
    token = saved.greedy(their_ids(folder, [user("hi")]), 1)[0]
    template = TEMPLATE.replace("{{ eos_token }}", "</s>")
    write(folder, tokenizer_files(chat_template=template, eos_token=byte_level().id_to_token(token)))
    status, out, notes = run(*compiling(folder))
    assert (status, out, "cut" in notes) == (0, "\n", False)
    assert len(cached() - others) == 1
    assert not first.exists()

    assert "compiling" in run(*compiling(folder), "--max-context", 64)[2]
    assert len(cached() - others) == 2


def test_with_no_template_the_text_is_continued(saved, run, tmp_path):
    folder = write(shutil.copytree(saved.folder, tmp_path / "model"), tokenizer_files())
    status, out, notes = run(*compiling(folder))
    ids = transformers.AutoTokenizer.from_pretrained(folder)("hi")["input_ids"]
    assert ids[0] == 1
    assert (status, out) == (0, shown(their_answer(saved, ids, 8)))
    assert "no chat template" in notes
    status, _, notes = run(*compiling(folder), "--system", "Be brief.")
    assert (status, "no place for --system" in notes) == (1, True)


def test_errors_are_one_line_and_wrong_usage_is_status_2(saved, artifact, run, tmp_path):
    unknown = shutil.copytree(saved.folder, tmp_path / "unknown")
    edit_config(unknown, architectures=["MambaForCausalLM"], model_type="mamba")
    for arguments, message in [
        ([tmp_path / "absent"], "doesn't exist"),
        (["out/absent.braze"], "doesn't exist"),
        ([saved.folder / "config.json"], "artifact"),
        ([unknown], "(?i)mamba"),
        ([artifact, "--prompt", os.fsdecode(b"\xff")], "aren't UTF-8"),
    ]:
        status, out, notes = run(*arguments)
        assert (status, out) == (1, "")
        assert re.search(message, notes.splitlines()[-1])
        assert all(line.startswith("braze-chat: ") for line in notes.splitlines())
    for flags in (["--quantize", "int8"], ["--top-p", "2"], ["--temperature", "nan"], ["--max-new-tokens", "0"]):
        status, _, notes = run(artifact, *flags)
        assert (status, flags[0] in notes.splitlines()[-1]) == (2, True)


# The hub, as a folder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The files that the repository has, and a list of those that were downloaded."""
    files, downloads, snapshot = {}, [], tmp_path / "c0ffee"
    snapshot.mkdir()

    def download(repository, name, revision):
        assert (repository, revision) == ("owner/model", None if name == "config.json" else "c0ffee")
        if name not in files and "quant" in name:  # as a mirror says it
            response = httpx.Response(404, request=httpx.Request("HEAD", name))
            cause = huggingface_hub.errors.HfHubHTTPError(name, response=response)
            raise huggingface_hub.errors.LocalEntryNotFoundError(name) from cause
        if isinstance(files.get(name), Exception):
            raise huggingface_hub.errors.LocalEntryNotFoundError(name) from files[name]
        if name not in files:
            raise huggingface_hub.errors.EntryNotFoundError(name)
        downloads.append(name)
        return str(write(snapshot, {name: files[name]}) / name)

    def cached(_, name):
        return str(snapshot / name) if (snapshot / name).exists() else None

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    return files, downloads


def index_of(*shards):
    return {_chat_hub.INDEX: json.dumps({"weight_map": dict(enumerate(shards))}).encode()}


def test_only_the_needed_files_are_downloaded_and_only_once(hub):
    files, downloads = hub
    needed = dict.fromkeys(["config.json", "tokenizer.json", "chat_template.jinja", "a.safetensors"], b"")
    needed |= index_of("a.safetensors", "a.safetensors")
    files |= needed | dict.fromkeys(["pytorch_model.bin", "modeling.py", "consolidated.safetensors"], b"")
    folder = _chat_hub.fetch("owner/model")
    assert _chat_hub.fetch("owner/model") == folder
    assert sorted(downloads) == sorted(needed)
    (folder / "a.safetensors").unlink()
    assert (_chat_hub.fetch("owner/model") / "a.safetensors").exists()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"pytorch_model.bin": b""}, "Pickles can run code.*save_pretrained"),
        (index_of("pytorch_model.bin") | {"pytorch_model.bin": b""}, "isn't a .safetensors file"),
        (index_of("../a.safetensors"), "isn't a .safetensors file beside it"),
        (index_of("a.safetensors"), "lacks 'a.safetensors'"),
        ({"model.safetensors": b"", "chat_template.jinja": TimeoutError()}, "Check the name and the network"),
    ],
)
def test_a_repository_that_is_unsafe_or_not_whole_is_refused(hub, run, weights, message):
    files, downloads = hub
    files |= {"config.json": b"", "tokenizer.json": b"", **weights}
    status, _, notes = run("owner/model")
    assert status == 1
    assert re.search(message, notes)
    assert "pytorch_model.bin" not in downloads
