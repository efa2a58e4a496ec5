import pytest
from click.testing import CliRunner

from neurodr_cli.main import main


def run_completion(request, words=""):
    environment = {"_NEURODR_COMPLETE": request, "COMP_WORDS": words}
    environment["COMP_CWORD"] = str(len(words.split()) - 1)
    result = CliRunner().invoke(main, prog_name="neurodr", env=environment)
    assert result.exit_code == 0
    return result.stdout


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("neurodr c", ["plain,check", "plain,compare"]),
        ("neurodr fit group", ["plain,group-lars", "plain,group-lasso"]),
        ("neurodr fit spca --spars", ["plain,--sparsity"]),
        ("neurodr fit spca --smoothing q", ["plain,quadratic"]),
        ("neurodr fit spca --table cl", ["file,cl"]),
        ("neurodr fit spca thick", ["file,thick"]),
    ],
)
def test_commands_methods_options_and_files_complete(words, expected):
    assert run_completion("bash_complete", words).split() == expected


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_its_script(shell):
    assert f"_NEURODR_COMPLETE={shell}_complete" in run_completion(f"{shell}_source")
