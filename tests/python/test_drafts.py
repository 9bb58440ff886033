"""Speculative decoding changes how many steps an answer takes, and nothing else."""

import pytest
import transformers

import braze
from checkpoints import save_float
from hub import smollm_folder

SAMPLED = {"temperature": 0.7, "top_k": 20, "seed": 3, "repetition_penalty": 1.3, "frequency_penalty": 0.2}


@pytest.fixture(scope="module")
def models(target, tmp_path_factory):
    """A reference, its artifact, and that of an unrelated model."""
    folder = tmp_path_factory.mktemp("drafts")
    saved = [save_float(folder / str(seed), seed=seed) for seed in (0, 1)]
    for each in saved:
        braze.compile(each.folder, target, tune="off").save(each.folder / "model.braze")
    return saved[0], *(each.folder / "model.braze" for each in saved)


@pytest.mark.parametrize("options", [{}, SAMPLED], ids=["greedy", "sampled"])
@pytest.mark.parametrize("draft", ["lookup", "itself", "another"])
@pytest.mark.parametrize("tokens", [None, 4])
def test_the_tokens_are_those_without_a_draft(models, draft, tokens, options):
    saved, path, other = models
    prompts = [[*range(211)], saved.prompt(5) * 4, [3]]
    model = braze.load(
        path, draft={"itself": path, "another": braze.load(other)}.get(draft, draft), draft_tokens=tokens
    )
    assert model.generate(prompts, 40, **options) == braze.load(path).generate(prompts, 40, **options)
    assert model.generate(prompts[1], 10) == saved.greedy(prompts[1], 10)
    assert model.generation_counters["tokens_drafted"] > 0 or tokens is None


def test_a_right_draft_saves_its_steps(models):
    saved, path, _ = models
    model = braze.load(path, draft=path, draft_tokens=4)
    assert model.generate(saved.prompt(9), 41) == saved.greedy(saved.prompt(9), 41)
    counters = model.generation_counters
    assert counters["tokens_accepted"] == counters["tokens_drafted"] >= 30
    assert counters["steps"] <= 10


def test_a_wrong_draft_is_soon_given_up(models):
    saved, path, other = models
    model = braze.load(path, draft=other)
    model.generate(saved.prompt(9), 240)
    assert model.generation_counters["tokens_drafted"] <= 24


def test_a_stop_id_or_the_limit_ends_an_answer_inside_a_draft(models):
    saved, path, _ = models
    model, prompt = braze.load(path, draft=path, draft_tokens=8), saved.prompt(9)
    want = saved.greedy(prompt, 7)
    for length in range(1, 8):
        assert model.generate(prompt, length) == want[:length]
        assert model.generate(prompt, 30, stop_ids=[want[length - 1]]) == want[: want.index(want[length - 1]) + 1]


def test_a_session_holds_only_the_tokens_that_were_taken(models):
    saved, path, _ = models
    session, prompt = braze.load(path, draft=path, draft_tokens=8).session(), saved.prompt(9)
    session.append(prompt)
    stream = session.stream(30)
    taken = [next(stream) for _ in range(3)]
    stream.close()
    assert list(session.ids) == prompt + taken
    assert taken + session.generate(5) == saved.greedy(prompt, 8)


def test_a_draft_that_cannot_serve_is_refused_at_once(models, tmp_path):
    _, path, _ = models
    with pytest.raises(braze.Error, match="draft_tokens"):
        braze.load(path, draft_tokens=3)
    with pytest.raises(braze.Error, match="draft is a int"):
        braze.load(path, draft=3)
    with pytest.raises(braze.Error, match="look-up"):
        braze.load(path, draft="look-up")


def test_editing_a_text_by_lookup_takes_at_most_half_the_steps(tmp_path):
    request = (
        "Fix the spelling mistakes in this text, and change nothing else:\n\n"
        "The old lighthouse stands at the end of a narow road, three miles from the village. Every evning the keeper "
        "climbs the stairs, cleans the glass and lights the lamp. In winter the storms are so strong that the windows "
        "shake, and the boats stay in the harbour for days."
    )
    folder, path = smollm_folder(), tmp_path / "model.braze"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": request}], add_generation_prompt=True)
    braze.compile(folder, "cpu", precision="f32", tune="off", max_context=256).save(path)
    plain, drafted = braze.load(path), braze.load(path, draft="lookup")
    answer = plain.generate(prompt["input_ids"], 64)
    assert "lighthouse" in tokenizer.decode(answer)
    assert drafted.generate(prompt["input_ids"], 64) == answer
    assert 2 * drafted.generation_counters["steps"] <= plain.generation_counters["steps"]
