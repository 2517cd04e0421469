import pytest

from nmt.config import parse_config
from nmt.config.loading import list_presets, parse_override_arguments
from nmt.data import CorpusConfig
from nmt.errors import UserError
from nmt.training import RunConfig, load_config


def load_with_arguments(preset, *arguments):
    return load_config(preset, parse_override_arguments(arguments))


@pytest.fixture
def write_config(tmp_path):
    def write_file(text, name="mine.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_file


@pytest.mark.parametrize("preset", list_presets())
def test_resolved_config_round_trips(preset):
    config = load_with_arguments(preset)
    assert config.output == f"runs/{preset}-en-de"
    assert parse_config(RunConfig, config.model_dump(mode="json")) == config


def test_field_type_determines_the_conversion_of_its_value(write_config):
    text = "extends: rnn\ndata: {source_lang: no, target_lang: on, train: 010}\n"
    config = load_with_arguments(
        write_config(text + "training: {learning_rate: 1e-3, steps: 010, patience: null}\nsearch.beam: 2")
    )
    assert (config.data.source_lang, config.data.target_lang, config.data.train) == ("no", "on", "010")
    assert (config.training.learning_rate, config.training.steps, config.training.patience) == (
        0.001,
        10,
        None,
    )
    assert (config.data.valid, config.search.beam) == (None, 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_with_crlf_and_byte_order_mark_is_parsed(write_config, encoding):
    assert load_with_arguments(write_config("extends: rnn\r\noutput: Grüße\r\n", encoding=encoding)).output == "Grüße"


def test_override_replaces_the_inherited_training_limit(write_config):
    write_config("extends: rnn\ntraining: {minutes: 5}", "parent.yaml")
    child_path = write_config("extends: parent.yaml\ntraining: {batch_tokens: 99}")
    assert load_with_arguments(child_path).training.training_limit == (5, "minutes")
    assert load_with_arguments(child_path, "training.steps=7").training.training_limit == (7, "steps")


def test_override_replaces_the_inherited_corpus(write_config):
    text = "extends: rnn\ndata: {source_lang: en, target_lang: de, train: corpus, valid: {dataset: a, split: b}}"
    data = load_with_arguments(
        write_config(text), "data.train.source=x", "data.train.target=y", "data.valid={path: z}"
    ).data
    assert (data.train, data.valid) == (CorpusConfig(source="x", target="y"), CorpusConfig(path="z"))


@pytest.mark.parametrize("choice", ["window=local-m", "window.type=local-m"])
def test_component_type_and_option_overrides_commute(choice):
    arguments = [f"model.decoder.attention.{argument}" for argument in (choice, "window.half_width=3")]
    assert load_with_arguments("luong-global", *arguments) == load_with_arguments("luong-global", *arguments[::-1])
    assert load_with_arguments("luong-global", *arguments).model.decoder.attention.window.half_width == 3


def test_component_configs_merge_by_type():
    def load_attention_config(preset, *arguments):
        return load_with_arguments(
            preset, *(f"model.decoder.{argument}" for argument in arguments)
        ).model.decoder.attention

    assert load_attention_config("luong-local-p", "attention.window.half_width=3").window.type == "local-p"
    assert load_attention_config("luong-local-p", "attention.window=global") == load_attention_config("luong-global")
    assert load_attention_config("bahdanau", "attention.score.dim=7").score.dim == 7
    assert load_attention_config("rnn", "attention.hops=2").score.type == "additive"
    assert load_attention_config("transformer", "attention={score: additive}").heads == 4
    assert load_attention_config("luong-global", "attention=none") is None
    assert load_with_arguments("bahdanau", "model.encoder.type=transformer").model.encoder.layers == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rnn trainig.steps=1", "trainig: unknown key. Did you mean 'training'?"),
        ("rnn training.step=1", "training.step: unknown key. Did you mean 'steps'?"),
        ("rnn model.decoder.layer=1", "model.decoder.layer: unknown key. Did you mean 'layers'?"),
        ("bahdanau model.decoder.attention.score=cosin", "there is no score 'cosin'. Did you mean 'cosine'?"),
        ("luong-local-p model.decoder.attention.window.halfwidth=1", "window.halfwidth: unknown key"),
        ("transfomer", "neither a file nor a preset. Did you mean 'transformer'?"),
        ("rnn training.steps=ten", "training.steps: should be a valid integer"),
        ("rnn training.learning_rate=nan", "training.learning_rate"),
        ("rnn training=5", "training: should be a mapping of keys to values"),
        ("rnn steps", "not of the form KEY=VALUE"),
        ("rnn data.train=corpus", "data.source_lang: this key is required"),
        ("rnn search.coverage_penalty=1", "needs attention"),
        ("transformer model.dim=30", "heads (4) must divide the query dimension (30)"),
        ("transformer model.decoder.attention.kv_heads=3", "kv_heads (3) must divide heads (4)"),
        ("transformer model.decoder.attention=none", "model.decoder.attention: should be a mapping"),
        ("transformer model.encoder.self_attention.window=attention-over-attention", "supports only cross-attention"),
        (
            "bahdanau model.decoder.dim=10 model.decoder.attention.score=dot",
            "Make them equal, or choose general",
        ),
        ("rnn model.pooling.slots=4", "decoder.attention is none"),
        ("convs2s model.encoder.kernel=2", "must be odd"),
    ],
)
def test_invalid_setting_error_names_the_key(arguments, message):
    with pytest.raises(UserError) as error:
        load_with_arguments(*arguments.split())
    assert message in str(error.value)


YAML_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: rnn\nseed: 1\nseed: 2", "line 3: the key 'seed' is given twice"),
        ("extends: rnn\ntraining:\n\tsteps: 1", "line 3.*spaces, not tabs"),
        ('extends: rnn\noutput: "C:\\Users"', "line 2.*single quotes"),
        ("extends: rnn\ntraining: {steps: 1, minutes: 1}", "exactly one training limit"),
        ("", "has no `model` section"),
        ("just some text", "key: value"),
        ("extends: mine.yaml", "extends itself"),
        ("extend: rnn", "such as `extends: transformer`"),
        pytest.param(YAML_BOMB, "fewer aliases", id="bomb"),
        pytest.param(YAML_BOMB + "? *a30\n: x", "a key must be a scalar", id="bomb as a key"),
        pytest.param(f"a: &a {'x' * 2000}\nseed: [{'*a,' * 600}]", "fewer aliases", id="long aliases"),
        pytest.param(f"? {'a.' * 2000}a\n: x", "nested too deeply", id="long dotted key"),
    ],
)
def test_invalid_file_error_names_the_cause(write_config, text, message):
    with pytest.raises(UserError, match=message):
        load_with_arguments(write_config(text))
