import subprocess
import sys

import click
import pytest

from longflow.app import cli
from longflow.flowtrain import cli as flow_cli
from longflow.vfi import cli as vfi_cli

PROGRAMS = {"longflow": cli, "flowtrain": flow_cli, "vfi": vfi_cli}
COMMANDS = {
    f"{program} {name}": command
    for program, module in PROGRAMS.items()
    for name, command in module.main.commands.items()
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_help_imports_only_click(program):
    script = f"""
import sys
before = set(sys.modules)
from {PROGRAMS[program].__name__} import main
for command in [[], *([name] for name in main.commands)]:
    main([*command, "--help"], standalone_mode=False)
imported = {{name.partition(".")[0] for name in sys.modules.keys() - before}}
print(*sorted(imported - sys.stdlib_module_names), file=sys.stderr)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stderr.split() == ["click", "longflow"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help_and_shows_its_default(name):
    command, incomplete_options = COMMANDS[name], []
    context = click.Context(command, show_default=True)
    for option in command.params:
        if isinstance(option, click.Option):
            help_text, _, default = option.get_help_record(context)[1].partition("[default: ")
            is_off_unless_given = option.is_bool_flag and not option.secondary_opts
            if not help_text.strip() or not (default or option.required or is_off_unless_given):
                incomplete_options.append(option.opts[-1])
    assert command.help
    assert not incomplete_options
