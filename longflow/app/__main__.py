"""`python -m longflow.app` is the `longflow` command."""

from longflow.app.cli import main

if __name__ == "__main__":
    main(prog_name="longflow")
