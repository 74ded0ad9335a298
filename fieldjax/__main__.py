"""`python -m fieldjax` is the `fieldjax` command."""

from fieldjax.cli._main import main

if __name__ == "__main__":
    main()
