"""braze-chat, on a tiny model and tokenizer that are made here. transformers is the oracle."""

import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import braze
from braze import chat
from braze.chat.conversation import Conversation
from braze.text import Tokenizer
from braze.text.settings import Settings, choose
from checkpoints import edit_config, save_float
from small_tokenizers import TEMPLATE, byte_level, their_ids, tokenizer_files, user, write

CONTEXT = 96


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
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), encoding="utf-8", newline="\n"))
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
    conversation = Conversation(model, Tokenizer(model.files, model.architecture), Settings(max_new_tokens=12))
    cut = conversation.ask("one", interrupt)
    assert cut.ending == "cancelled"
    assert 0 < cut.new_tokens < 12
    ids = their_ids(saved.folder, [user("one"), {"role": "assistant", "content": cut.text}, user("two")])
    assert conversation.ask("two", lambda _: None).text == their_answer(saved, ids, 12)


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

    assert "compiling" in run(*compiling(folder), "--fusion", "vertical")[2]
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


def test_turns_from_a_windows_editor_are_the_same_turns(artifact, run):
    flags = [artifact, "--max-new-tokens", 6]
    assert run(*flags, stdin="\ufeffone\r\n\r\n/clear\r\ntwo\r\n")[:2] == run(*flags, stdin="one\n/clear\ntwo")[:2]
    assert run(*flags, "--prompt", "\ufeffone")[:2] == run(*flags, "--prompt", "one")[:2]


# Files


def test_a_bad_output_is_refused_before_any_compile(saved, artifact, run, tmp_path):
    folder = shutil.copytree(saved.folder, tmp_path / "model")
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "link.braze").symlink_to(folder / "model.safetensors")
    contents = lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}  # noqa: E731
    before = contents()
    names = [
        "model/model.safetensors",
        "model/generation_config.json",
        "link.braze",
        "notes.txt",
        "model",
        "no/a.braze",
    ]
    for arguments in [*([*compiling(folder), "-o", tmp_path / name] for name in names), [artifact, "-o", artifact]]:
        status, out, notes = run(*arguments)
        assert (status, out, notes.count("\n")) == (1, "", 1)
        assert Path(arguments[-1]).name in notes
    assert contents() == before


def test_the_cached_copy_is_private_and_outlasts_other_files_in_the_folder(saved, run, tmp_path):
    folder = shutil.copytree(saved.folder, tmp_path / "model")
    cache = Path(os.environ["BRAZE_CACHE_DIR"], "chat")
    others = set(cache.glob("*"))
    assert "compiling" in run(*compiling(folder), "-o", folder / "model.braze")[2]
    assert cache.stat().st_mode & 0o77 == 0

    (cached,) = set(cache.glob("*")) - others
    os.utime(cached, (0, 0))
    cache.chmod(0o755)
    (folder / "chat.log").write_text("hi")
    status, _, notes = run(*compiling(folder), "-o", folder / "model.braze")
    assert (status, "compiling" in notes) == (0, False)
    assert (cache.stat().st_mode & 0o77, cached.stat().st_mode & 0o77, cached.stat().st_mtime > 0) == (0, 0, True)


def test_the_cached_copies_stay_within_the_limit(saved, run, empty_cache, monkeypatch):
    answer = run(*compiling(saved.folder))[1]
    (cached,) = (empty_cache / "chat").iterdir()
    # Another model's, which fits beside the kernels but not beside this model as well.
    kernels = sum(path.stat().st_size for path in empty_cache.glob("binaries/*"))
    older = cached.with_stem(f"{'0' * 24}-{'0' * 24}")
    older.write_bytes(bytes(50_000_000 - kernels))
    os.utime(older, (0, 0))
    cached.unlink()
    monkeypatch.setenv("BRAZE_CACHE_MAX_MB", "50")
    assert run(*compiling(saved.folder))[:2] == (0, answer)
    assert list((empty_cache / "chat").iterdir()) == [cached]

    cached.unlink()
    monkeypatch.setenv("BRAZE_CACHE_MAX_MB", "0")
    status, out, notes = run(*compiling(saved.folder))
    assert (status, out, "Raise BRAZE_CACHE_MAX_MB" in notes) == (0, answer, True)
    assert not cached.exists()


# generation_config.json


def test_the_generation_config_gives_the_defaults(saved, run, tmp_path):
    folder = shutil.copytree(saved.folder, tmp_path / "model")
    ids = their_ids(folder, [user("hi")])
    flags = [folder, "--target", "cpu", "--max-context", CONTEXT, "--prompt", "hi"]

    def theirs():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        new = model.generate(torch.tensor([ids]), pad_token_id=0)[0, len(ids) :]
        return shown(transformers.AutoTokenizer.from_pretrained(folder).decode(new, skip_special_tokens=True))

    edit_config(folder, file="generation_config.json", repetition_penalty=0.5, max_length=len(ids) + 15)
    greedy = shown(their_answer(saved, ids, 15))
    assert run(*flags)[1] == theirs() != greedy
    assert run(*flags, "--repetition-penalty", 1)[1] == greedy
    assert run(*flags, "--no-generation-config", "--max-new-tokens", 15)[1] == greedy
    assert "max_length" in run(*flags, "--system", "x" * 20)[2]


SAMPLED = {"temperature": 1.0, "top_k": 50}


@pytest.mark.parametrize(
    ("flags", "config", "sampling"),
    [
        ({}, {"temperature": 0.6, "top_p": 0.9, "typical_p": 0.5, "num_beams": 1, "chat_format": "chatml"}, {}),
        ({}, {"do_sample": True, "top_k": None}, SAMPLED),
        ({}, {"do_sample": True, "temperature": 0, "repetition_penalty": 1.1}, {"repetition_penalty": 1.1}),
        ({"top_k": 0}, {"do_sample": True, "top_k": 20, "min_p": 0.1}, SAMPLED | {"top_k": 0, "min_p": 0.1}),
        ({"seed": 3}, {"temperature": 0.6}, {"temperature": 0.6, "top_k": 0, "seed": 3}),
        ({"temperature": 0}, {"do_sample": True, "top_p": 0, "eta_cutoff": 0.1}, {}),
    ],
)
def test_flags_come_before_the_file_and_the_file_before_transformers_defaults(flags, config, sampling):
    assert {key: value for key, value in choose(flags, config).sampling.items() if value is not None} == sampling


def test_the_length_of_an_answer():
    config = {"max_new_tokens": 2048, "max_length": 4096}
    cases = [({}, config), ({"max_new_tokens": 5}, config), ({}, {"max_length": 4096}), ({}, {"max_length": 20})]
    limits = [(settings.max_new_tokens, settings.max_length) for settings in (choose(*case) for case in cases)]
    assert limits == [(2048, None), (5, None), (4096, 4096), (1024, None)]


def test_every_key_that_transformers_knows_is_honoured_harmless_or_refused():
    honoured = "do_sample temperature top_k top_p min_p repetition_penalty max_length max_new_tokens eos_token_id"
    of_beams = "early_stopping length_penalty diversity_penalty num_beam_groups low_memory"
    of_speed = r"\w*(cache|compile|assistant|lookbehind|batching)\w* use_mtp speculation_type prefill_chunk_size"
    of_speed += " prompt_lookup_num_tokens max_matching_ngram_size"
    others = r"_\w+ output_\w+ return_dict_in_generate transformers_version (pad|bos|decoder_start)_token_id"
    others += " renormalize_logits remove_invalid_values"
    passed = "|".join(f"{honoured} {of_beams} {of_speed} {others}".split())
    refused = [key for key in vars(transformers.GenerationConfig()) if not re.fullmatch(passed, key)]
    assert len(refused) > 20
    for key in [*refused, "top_p", "do_sample"]:
        with pytest.raises(braze.Error, match=f"generation_config.json sets {key} to 3.*--no-generation-config"):
            choose({}, {"do_sample": key != "penalty_alpha", key: 3})
    # Older versions saved every default.
    assert choose({}, transformers.GenerationConfig._get_default_generation_params()).max_new_tokens == 1024
