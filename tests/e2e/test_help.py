"""The examples of --help, and completion in the shell."""

import re
import subprocess


def completed(project, line):
    project.write("completion.sh", project.run("completion", "bash").stdout)
    script = 'source completion.sh; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _rtrain; echo "${COMPREPLY[@]}"'
    command = ["bash", "-c", script, "bash", *line.split(" ")]
    return subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True).stdout.split()


def test_the_shell_completes_commands_options_and_choices(project):
    assert completed(project, "rtrain ch") == ["check", "checkpoint"]
    assert completed(project, "rtrain checkpoint ") == ["inspect", "average", "export"]
    assert completed(project, "rtrain eval asr.yaml --e") == ["--epoch", "--errors"]
    assert completed(project, "rtrain checkpoint inspect a.pt --format ") == ["text", "json"]
    assert completed(project, "rtrain completion ") == ["bash", "zsh"]
    # The shell then offers files.
    assert completed(project, "rtrain train ") == []


def test_each_command_has_an_example_with_options_that_it_knows(project):
    commands = completed(project, "rtrain ")
    commands.remove("checkpoint")
    for command in [*commands, *(f"checkpoint {tool}" for tool in completed(project, "rtrain checkpoint "))]:
        usage, example = project.run(*command.split(), "--help").stdout.split("Example:")
        assert f"rtrain {command}" in example
        assert all(option in usage for option in re.findall(r"--[a-z-]+", example))
