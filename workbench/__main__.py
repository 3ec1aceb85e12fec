"""`python -m workbench` is the `workbench` command."""

from ._command.main import main

if __name__ == "__main__":
    raise SystemExit(main())
