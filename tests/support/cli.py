"""Running the command-line programs in the test's own process."""

import shlex

from click.testing import CliRunner


def invoke_cli(program, *arguments, exit_code=0, error=None):
    """Run the click command `program`, assert its exit code and return click's result.

    A single string is split as a shell would. With `error`, the command must fail and print that text.
    """
    is_command_line = len(arguments) == 1 and isinstance(arguments[0], str)
    words = shlex.split(arguments[0]) if is_command_line else [str(argument) for argument in arguments]
    result = CliRunner().invoke(program, words, catch_exceptions=False)
    if error is None:
        assert result.exit_code == exit_code, result.output
    else:
        assert result.exit_code != 0, result.output
        assert error in result.stderr, result.output
    return result
