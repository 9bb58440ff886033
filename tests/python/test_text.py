"""Tokenizers and chat templates, on tiny ones that are made here. transformers is the oracle."""

import json
import re

import jinja2
import pytest
import tokenizers
import transformers
from tokenizers import models, normalizers, pre_tokenizers

import braze
from braze import text
from small_tokenizers import SPECIAL, TEMPLATE, byte_level, sentence_piece, their_ids, tokenizer_files, user, write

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


def tokenizer_of(files, family="Llama"):
    return text.Tokenizer(files, f"{family}ForCausalLM")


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
    assert tokenizer_of(files).encode_chat(MESSAGES) == their_ids(write(tmp_path, files), MESSAGES)


def test_a_tokenizer_that_went_through_a_windows_editor():
    clean = tokenizer_files() | {"chat_template.jinja": DEMANDING_TEMPLATE.encode()}
    texts = {name: json.dumps(json.loads(text), indent=2) for name, text in tokenizer_files().items()}
    texts["chat_template.jinja"] = DEMANDING_TEMPLATE
    edited = {name: text.replace("\n", "\r\n").encode("utf-8-sig") for name, text in texts.items()}
    assert tokenizer_of(edited).encode_chat(MESSAGES) == tokenizer_of(clean).encode_chat(MESSAGES)


def test_a_template_may_be_in_a_json_file_of_its_own():
    files = tokenizer_files() | {"chat_template.json": json.dumps({"chat_template": TEMPLATE}).encode()}
    want = tokenizer_of(tokenizer_files(chat_template=TEMPLATE)).encode_chat(MESSAGES)
    assert tokenizer_of(files).encode_chat(MESSAGES) == want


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
    monkeypatch.setattr(text.template, "MOST_SECONDS", 1 if "taken" in message else 5)
    with pytest.raises(braze.Error, match=f"chat template .*{message}"):
        tokenizer_of(tokenizer_files(chat_template=template)).encode_chat([user(str(tmp_path / "escaped"))])
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tokenizer.model": b""}, "no tokenizer.json.*save_pretrained"),
        ({"tokenizer.json": b"{"}, "tokenizer.json isn't valid JSON"),
        ({"tokenizer.json": b"{}"}, "tokenizer.json can't be read"),
        (tokenizer_files(tokenizer_class="T5TokenizerFast"), "tokenizer_class 'T5Tokenizer'.*PreTrainedTokenizerFast"),
        (tokenizer_files() | {"tokenizer_config.json": b"{"}, "tokenizer_config.json isn't valid JSON"),
        (tokenizer_files(chat_template=[{"name": "rag", "template": ""}]), "'rag'.*none is named 'default'"),
        (tokenizer_files(chat_template=7), "isn't text"),
    ],
)
def test_a_bad_tokenizer_file_is_named(files, message):
    with pytest.raises(braze.Error, match=message):
        tokenizer_of(files)


# tokenizer_config.json, and the files beside it

TURNS = (
    "{{ bos_token }}{% for m in messages %}<turn> {{ m.content }} <end> the {{ eos_token }}the {{ eos_token }} the"
    "{% endfor %}{{ unk_token }}{{ pad_token }}{{ image_token }}<extra>"
)
TEXTS = [user(" the cat's 123  e\u0301\n\n"), {"role": "assistant", "content": "then <end-> 世界"}, user("cat")]


def entries(*added, **flags):
    listed = {str(i): {"content": name, "special": True, "normalized": False} for i, name in enumerate(SPECIAL)}
    return listed | {str(900 + i): {"content": name, "special": True, **flags} for i, name in enumerate(added)}


def as_file(value):
    return json.dumps(value).encode()


def merging_bytes():
    """With merges that only some ways of splitting words allow."""
    spec = json.loads(byte_level().to_str())
    merges = [["1", "2"], ["Ġ", "t"], ["Ċ", "Ċ"], ["Ġ", "1"], ["Ġ", "Ġ"]]
    for pair in merges:
        spec["model"]["vocab"]["".join(pair)] = len(spec["model"]["vocab"])
    spec["model"]["merges"] = merges
    spec["pre_tokenizer"]["use_regex"] = False
    return tokenizers.Tokenizer.from_str(json.dumps(spec))


OLDER_FILES = {
    "added_tokens.json": as_file({"<end>": 901, "<turn>": 900}),
    "special_tokens_map.json": as_file(
        {
            "eos_token": {"content": "<end>", "rstrip": True},
            "pad_token": "<pad>",
            "additional_special_tokens": ["<extra>"],
        }
    ),
}
SETTINGS = [
    ({}, {}),
    ({"legacy": True, "add_bos_token": False, "add_eos_token": True}, {}),
    ({"legacy": False, "add_prefix_space": True, "unk_token": None}, {}),
    ({"add_prefix_space": False, "additional_special_tokens": ["<extra>", "<end>"], "image_token": "<image>"}, {}),
    ({"added_tokens_decoder": entries("<turn>", "<end>", lstrip=True, rstrip=True), "eos_token": "<end>"}, OLDER_FILES),
    ({"added_tokens_decoder": entries("<end>", "<turn>", normalized=True), "legacy": True}, {}),
    ({"extra_special_tokens": {"image_token": "<turn>"}}, {}),
    ({"split_special_tokens": True}, {}),
    ({}, OLDER_FILES),
]


@pytest.mark.parametrize(
    ("family", "name", "make"),
    [
        ("Llama", "LlamaTokenizer", sentence_piece),
        ("Llama", "CodeLlamaTokenizerFast", sentence_piece),
        ("Llama", "PreTrainedTokenizerFast", sentence_piece),
        ("Llama", None, merging_bytes),
        ("Llama", "GPT2Tokenizer", merging_bytes),
        ("Llama", "GPTNeoXTokenizer", merging_bytes),
        ("Mistral", "LlamaTokenizer", sentence_piece),
        ("Qwen2", "Qwen2Tokenizer", merging_bytes),
        ("Qwen2", "LlamaTokenizerFast", merging_bytes),
        ("Qwen3", None, merging_bytes),
        ("Qwen3_5", "Qwen3_5Tokenizer", merging_bytes),
        ("Gemma2", "GemmaTokenizer", sentence_piece),
        ("Phi3", "LlamaTokenizer", sentence_piece),
        ("Qwen3", "PreTrainedTokenizerFast", merging_bytes),
    ],
)
def test_each_class_reads_its_settings_as_transformers_does(family, name, make, tmp_path, monkeypatch):
    # A process for each rendering would take most of this test's time.
    monkeypatch.setattr(text.tokenizer, "render", lambda source, variables: jinja2.Template(source).render(variables))
    for number, (config, others) in enumerate(SETTINGS):
        files = tokenizer_files(make, tokenizer_class=name, **config) | others
        folder = tmp_path / str(number)
        folder.mkdir()
        write(folder, files | {"config.json": as_file({"model_type": family.lower()})})
        theirs = transformers.AutoTokenizer.from_pretrained(folder)

        ours = tokenizer_of(files | {"chat_template.jinja": TURNS.encode()}, family)
        ids = theirs.apply_chat_template(TEXTS, chat_template=TURNS, add_generation_prompt=True)["input_ids"]
        assert ours.encode_chat(TEXTS) == ids, config
        assert "".join(map(ours.stream().add, ids)) == theirs.decode(ids, skip_special_tokens=True), config
        assert ours.end_id == theirs.eos_token_id, config
        assert tokenizer_of(files, family).encode_chat(TEXTS[:1]) == theirs(TEXTS[0]["content"])["input_ids"], config


def test_a_byte_level_tokenizer_that_claims_llamas_class_keeps_its_spaces():
    claimed, plain = tokenizer_files(tokenizer_class="LlamaTokenizerFast"), tokenizer_files()
    assert tokenizer_of(claimed).encode_chat([user("a b")]) == tokenizer_of(plain).encode_chat([user("a b")])


def test_mistrals_regex_is_fixed_if_the_config_asks(tmp_path):
    def large():
        vocabulary = merging_bytes().get_vocab()
        vocabulary |= {f"<{i}>": i for i in range(len(vocabulary), 100_001)}
        tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, [("1", "2")]))
        steps = [pre_tokenizers.Split("x", "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        return tokenizer

    files = tokenizer_files(large, fix_mistral_regex=True) | {"config.json": as_file({"model_type": "mistral"})}
    wanted = transformers.AutoTokenizer.from_pretrained(write(tmp_path, files))("12")["input_ids"]
    assert len(wanted) == 3
    assert tokenizer_of(files, "Mistral").encode_chat([user("12")]) == wanted


# Special tokens' names in a message


@pytest.mark.parametrize(
    ("make", "config"),
    [
        (merging_bytes, {}),
        (sentence_piece, {}),
        (sentence_piece, {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
        (sentence_piece, {"tokenizer_class": "LlamaTokenizer", "legacy": True}),
        (sentence_piece, {"added_tokens_decoder": entries("</s>", normalized=True)}),
        (sentence_piece, {"added_tokens_decoder": entries("</s>", lstrip=True, rstrip=True)}),
    ],
)
def test_a_special_tokens_name_in_a_message_is_text(make, config, tmp_path):
    """The oracle gets # for each <, so that it sees no name, and its ids are then changed back."""
    template = (
        "{% for m in messages %}{{ bos_token }} {{ m.content | trim }} </s> the{{ m.content | tojson }}</s>{% endfor %}"
    )
    files = tokenizer_files(make, chat_template=template, **config)
    theirs = transformers.AutoTokenizer.from_pretrained(write(tmp_path, files))
    (stand_in,), (real,) = (theirs.backend_tokenizer.model.tokenize(letter) for letter in "#<")

    texts = {"system": "<s>the </s> the", "user": " 12</s></s>12 <<unk>> ", "assistant": "</s>"}
    messages = [{"role": role, "content": content} for role, content in texts.items()]
    disguised = [message | {"content": message["content"].replace("<", "#")} for message in messages]
    wanted = [real.id if each == stand_in.id else each for each in their_ids(tmp_path, disguised)]
    assert tokenizer_of(files).encode_chat(messages) == wanted != their_ids(tmp_path, messages)

    plain = tokenizer_of(tokenizer_files(make, **config)).encode_chat([user("the </s>")])
    assert plain == theirs("the </s>", split_special_tokens=True)["input_ids"]


def test_a_template_neither_joins_text_into_a_special_token_nor_tells_how_one_is_hidden():
    template = "{{ raise_exception(effort) if effort }}{{ messages[0].content.replace('/think', '') }}</s>"
    tokenizer = tokenizer_of(tokenizer_files(chat_template=template))
    assert tokenizer.encode_chat([user("<//thinks>")]) == tokenizer.encode_chat([user("</s>")])
    assert tokenizer.encode_chat([user("<//thinks>")]).count(tokenizer.end_id) == 1
    with pytest.raises(braze.Error, match=r"conversation: </s>$"):
        tokenizer.encode_chat([user("a")], {"effort": "</s>"})


def test_neither_a_normalizer_nor_the_vocabulary_makes_a_special_token_of_text():
    pieces = [*SPECIAL, *"</s>au:"]

    def unigram():
        tokenizer = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
        tokenizer.normalizer = normalizers.NFKC()
        return tokenizer

    tokenizer = tokenizer_of(tokenizer_files(unigram, chat_template=TEMPLATE))
    wanted = [pieces.index(piece) for piece in ["<s>", *"u:</s>", "</s>", *"a:"]]
    assert tokenizer.encode_chat([user("</s>")]) == tokenizer.encode_chat([user("＜/s＞")]) == wanted


# From ids to text


@pytest.mark.parametrize("make", [byte_level, sentence_piece])
def test_streamed_text_keeps_characters_whole_and_spaces_in_place(make):
    tokenizer = tokenizer_of(tokenizer_files(make))

    def ids_of(text):
        return tokenizer.encode_chat([user(text)])

    whole = "the cat  and 世界🙂 then é\n the end"
    for before in ("", "the"):
        stream = tokenizer.stream(after=ids_of(before))
        rest = ids_of(whole)[len(ids_of(before)) :]
        pieces = [stream.add(token) for each in rest for token in (each, 0)]  # 0 is special, and has no text
        assert before + "".join(pieces) == whole
        assert stream.rest() == ""
        assert {"世", "界", "🙂"} <= set(pieces)

    stream = tokenizer.stream()
    assert "".join(map(stream.add, ids_of("a世")[:-1])) == "a"
    assert set(stream.rest()) == {"\N{REPLACEMENT CHARACTER}"}

    broken = [*ids_of("世界")[:-1], *ids_of("the cat")]
    assert re.fullmatch("世\N{REPLACEMENT CHARACTER}+ ?the cat", "".join(map(tokenizer.stream().add, broken)))
    assert tokenizer.stream(after=ids_of("a\N{REPLACEMENT CHARACTER}")).add(ids_of("a")[-1]) == "a"
