import os
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from nmt.cli import align, translate
from nmt.cli.outputs import open_output
from nmt.io.compression import DECOMPRESSORS
from nmt.text import read_lines

REPOSITORY_ROOT = Path(__file__).parents[2]
TRANSLATE_ARGUMENTS = "model -i source --glossary glossary --plugin plugin"
ALIGN_ARGUMENTS = "model --source source --target target --gold gold --reverse reverse --plugin plugin"
WRITE_UNTIL_EOF = """
import sys
from pathlib import Path
from nmt.cli.common import wrap_entry_point
from nmt.cli.outputs import open_output

@wrap_entry_point
def main(arguments):
    with open_output(Path("out.gz")) as write:
        write(b"new")
        print("ready", flush=True)
        sys.stdin.read()

sys.exit(main())
"""


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY_ROOT))


def build_command(name, *arguments):
    return [sys.executable, "-c", f"import sys; from nmt.cli.{name} import main; sys.exit(main())", *arguments]


@pytest.mark.parametrize("extension", DECOMPRESSORS)
def test_output_is_compressed_in_every_format_that_is_read(extension):
    path = Path(f"out.de{extension.upper()}")
    with open_output(path) as write:
        for _ in range(1000):
            write("Grüße\n".encode())
    assert list(read_lines(path)) == ["Grüße"] * 1000
    assert path.stat().st_size < 1000


@pytest.mark.parametrize(
    ("main", "arguments", "options", "other_inputs"),
    [
        (translate.main, TRANSLATE_ARGUMENTS, ["-o", "--heatmaps"], ["source", "glossary"]),
        (translate.main, "model -i source --score target --plugin plugin", ["-o"], ["target"]),
        (
            align.main,
            ALIGN_ARGUMENTS,
            ["-o", "--npz", "--html", "--heatmaps"],
            ["source", "target", "gold", "reverse/a.safetensors"],
        ),
    ],
)
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_no_output_overwrites_an_input(capsys, main, arguments, options, other_inputs, link):
    for name in ["plugin", "model/model.safetensors", "model/tokenizer.model", *other_inputs]:
        (path := Path(name).absolute()).parent.mkdir(exist_ok=True)
        path.write_text("original")
        for option in options:
            link(path, alias := Path("0001.png" if option == "--heatmaps" else "alias"))
            for output in ["."] if option == "--heatmaps" else [alias, name, f"missing/../{name}"]:
                assert main([*arguments.split(), option, str(output)]) == 1
                assert f"is also an input. Set {option}" in capsys.readouterr().err
            alias.unlink()
        assert path.read_text() == "original"


@pytest.mark.parametrize(
    ("name", "arguments", "redirected_stream"),
    [
        ("translate", "model -o text", "stdin"),
        ("translate", "model -i text", "stdout"),
        ("align", "model --source text", "stdout"),
        ("evaluate", "text --reference text --lang en", "stdout"),
    ],
)
def test_a_redirection_does_not_modify_an_input(name, arguments, redirected_stream):
    Path("text").write_text("A dog runs.\n")
    with Path("text").open("a+") as file:
        streams = {redirected_stream: file, "stderr": subprocess.PIPE}
        result = subprocess.run(build_command(name, *arguments.split()), **streams)
    assert result.returncode == 1 and b"is also an input" in result.stderr
    assert Path("text").read_text() == "A dog runs.\n"


@pytest.mark.parametrize("options", ["-o a.docx", "--html a.pdf", "--npz a.xlsx", "--jsonl -o a.csv"])
def test_align_rejects_an_output_extension_of_another_format(capsys, options):
    assert align.main(["model", "--source", "source", *options.split()]) == 1
    assert options.rpartition(".")[2].upper() in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("translate", "model -i a --input b"),
        ("translate", "model --beam 1 --beam=2"),
        ("align", "model --source a --source b"),
        ("evaluate", "a --reference b --lang de c --lang fr"),
        ("convert", "a b --to nmt --to transformers"),
        ("compare", "a --jobs 1 --jobs 2"),
    ],
)
def test_a_repeated_single_valued_option_is_an_error(capsys, name, arguments):
    with pytest.raises(SystemExit, match="2"):
        import_module(f"nmt.cli.{name}").main(arguments.split())
    assert "specified more than once" in capsys.readouterr().err


def test_exact_does_not_override_mode(capsys):
    assert translate.main(["model", "--mode", "int8", "--exact"]) == 1
    assert "--exact conflicts with --mode int8" in capsys.readouterr().err


@pytest.fixture
def run_with_broken_pipe(monkeypatch):
    def run_with_broken_pipe(main, *arguments):
        read_descriptor, write_descriptor = os.pipe()
        os.close(read_descriptor)
        with os.fdopen(write_descriptor, "w") as stdout, monkeypatch.context() as patch:
            patch.setattr("sys.stdout", stdout)
            return main(list(map(str, arguments)))

    return run_with_broken_pipe


def test_a_broken_pipe_does_not_abort_other_outputs(run_with_broken_pipe, training_result):
    Path("text").write_text("A dog runs.\nA cat sits.\n")
    arguments = align.main, training_result.output, "--source", "text", "--target", "text"
    assert run_with_broken_pipe(*arguments, "--npz", "v.npz", "--html", "v.html.gz") == 0
    assert {"1/links", "2/links"} <= np.load("v.npz").keys()
    assert "</html>" in "".join(read_lines(Path("v.html.gz")))
    assert run_with_broken_pipe(*arguments) == 141

    arguments = translate.main, training_result.output, "-i", "text"
    assert run_with_broken_pipe(*arguments, "--heatmaps", "maps") == 0
    assert sorted(path.name for path in Path("maps").iterdir()) == ["0001.png", "0002.png"]
    assert run_with_broken_pipe(*arguments) == 141


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("signal_name", "is_ignored"), [("SIGTERM", False), ("SIGHUP", False), ("SIGHUP", True)])
def test_a_signal_leaves_no_temporary_file(signal_name, is_ignored):
    Path("out.gz").write_bytes(b"old")
    setup = f"import signal; signal.signal(signal.{signal_name}, signal.{'SIG_IGN' if is_ignored else 'SIG_DFL'})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", setup + WRITE_UNTIL_EOF], **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        assert len(list(Path().glob(".*.partial"))) == 1
        process.send_signal(signal_number := getattr(signal, signal_name))
    assert list(Path().iterdir()) == [Path("out.gz")]
    if is_ignored:
        assert (process.returncode, list(read_lines(Path("out.gz")))) == (0, ["new"])
    else:
        assert (process.returncode, Path("out.gz").read_bytes()) == (128 + signal_number, b"old")
